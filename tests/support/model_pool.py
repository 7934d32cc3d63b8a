"""The negotiator's real core between a modelled schedd and startd, in virtual time."""

import itertools
import math
import textwrap
from collections import Counter, deque

import attrs

from pybatchd.common.classad import ClassAd, Expr, matches
from pybatchd.common.config import load_config
from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.resources import fits, requested
from pybatchd.common.protocol.messages.accounting import AccountEdit, EditAccount, QueryPriorities
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.messages.claims import (
    AutoclusterDemand,
    Demand,
    Match,
    MatchAnswer,
    Recall,
    WatchDemand,
)
from pybatchd.common.protocol.messages.collector import AdChanges, ListedAd, Rejections
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.negotiator.accounting.accountant import Accountant, SaveUsage, UsageSaved
from pybatchd.daemons.negotiator.accounting.limit_holders import HoldersSaved, LimitHolders, SaveHolders
from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.core import Negotiator, Reconfigured
from pybatchd.daemons.negotiator.inventory.schedds import Dial
from pybatchd.daemons.negotiator.settings import read_settings
from pybatchd.daemons.runtime.events import Connected, Now, Peer, Received, Send

EPOCH = 1_800_000_000
_ADDRESS = "<127.0.0.1:1>"
_RESOURCES = ("Cpus", "Memory", "Disk")


@attrs.define(eq=False)
class Jobs:
    id: str
    submitter: str
    idle: int
    seconds: float
    priority: int
    ad: ClassAd
    # When and on which machine each one started.
    starts: list = attrs.Factory(list)
    evictions: int = 0


@attrs.define(eq=False)
class Claim:
    machine: str
    ad: ClassAd
    limits: dict
    jobs: Jobs | None = None
    ends_at: float = math.inf


class ModelPool:
    def __init__(self, folder, config=""):
        self.now = 0.0
        self.machines, self.claims, self.queue = {}, {}, []
        self.matches, self.recalls, self.rejections = [], [], []
        self.most_of_limits = Counter()
        # What the startd does with a match. A test may replace it.
        self.on_match = self.grant
        self.schedd_is_paused = self._is_watched_anew = False
        self._folder, self._numbers, self._events = folder, itertools.count(1), deque()
        self._settings = self._read(config)
        self._client = Peer(Role.CLIENT, "", "me")
        self._usage_table = UsageTable({}, 0.0)
        self._holdings = []
        self.restart_negotiator()

    def restart_negotiator(self):
        accountant = Accountant(self._usage_table, [])
        self.core = Negotiator(
            self._settings, accountant, LimitHolders(self._holdings), ClassAd(), f"n{next(self._numbers)}"
        )
        self._collector, self._schedd, self._epoch = Peer(Role.COLLECTOR, "h", "me", "collector"), None, ""
        schedd = ListedAd(AdKey("scheduler", "h"), ClassAd({"MyAddress": _ADDRESS}), "h")
        self._events += [Connected(self._collector), Received(self._collector, AdChanges([schedd], [], True))]
        self._advertise(*self.machines.values(), *(claim.ad for claim in self.claims.values()))

    def reconfigure(self, config):
        self._settings = self._read(config)
        self._events.append(Reconfigured(self._settings))

    def add_machine(self, name="m", cpus=4, **attributes):
        self.machines[name] = ClassAd(
            {"Name": name, "PartitionableSlot": True, "State": "Unclaimed", "Requirements": True}
            | {"Cpus": cpus, "Memory": 1024 * cpus, "Disk": 10**6, "SlotWeight": Expr("Cpus")}
            | attributes
        )
        self._advertise(self.machines[name])

    def submit(self, user, count, seconds=10.0, priority=0, **attributes):
        ad = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 128, **attributes})
        self.queue.append(Jobs(str(next(self._numbers)), f"{user}@lab", count, seconds, priority, ad))
        self._report_demand()
        return self.queue[-1]

    def set_factor(self, user, factor):
        self._events.append(
            Received(self._client, EditAccount(AccountEdit.SET_FACTOR, f"{user}@lab", factor))
        )

    def account(self, name):
        self._events.append(Received(self._client, QueryPriorities()))
        self.run(0)
        return next(ad for ad in self._answer.accounts if ad["Name"] == name)

    def cpus_in_use(self):
        cpus = Counter()
        for claim in self.claims.values():
            cpus[claim.ad["RemoteUser"].removesuffix("@lab")] += claim.ad["Cpus"]
        return dict(cpus)

    def run(self, seconds):
        end = self.now + seconds
        while True:
            self._settle()
            due = min([self.core.wake_at, *(claim.ends_at for claim in self.claims.values())])
            self.now = min(due, end)
            if due > end:
                return self
            for claim in [claim for claim in self.claims.values() if claim.ends_at <= self.now]:
                self._reuse(claim)
                self._report_demand()

    def refuse(self, match):
        self._events.append(Received(self._collector, MatchAnswer(match.id, "no")))

    def grant(self, match):
        machine = self.machines[match.slot]
        for name in match.preempts:
            self.claims[name].jobs.idle += 1
            self.claims[name].jobs.evictions += 1
            self._release(self.claims[name])
        request = requested(match.job, machine)
        assert fits(request, machine), "the negotiator gave away more than the machine has"
        machine.update({name: machine[name] - request[name] for name in _RESOURCES})
        ad = ClassAd(machine.flat() | request)
        ad.update(
            {"Name": f"{match.slot}_{next(self._numbers)}", "ParentSlot": match.slot, "State": "Claimed"}
        )
        ad.update({"RemoteUser": match.submitter, "RemoteScheddName": "h", "MatchId": match.id})
        ad.update({"PartitionableSlot": False, "CurrentRank": ad.number("Rank", target=match.job)})
        is_counted = match.id.startswith(self._epoch)
        claim = Claim(match.slot, ad, concurrency_limits(match.job) if is_counted else {})
        self.claims[ad["Name"]] = claim
        self._advertise(machine, ad)
        self._events.append(Received(self._collector, MatchAnswer(match.id)))
        self._reuse(claim)
        self._report_demand(seen=[match.id] if is_counted else [])

    def _settle(self):
        for _ in range(200):
            events, self._events = self._events, deque()
            for effect in self.core.step(events, Now(EPOCH + self.now, self.now)):
                self._perform(effect)
            self.core.validate()
            if self._is_watched_anew and not self.schedd_is_paused:
                self._is_watched_anew = False
                self._report_demand(complete=True)
            if not self._events and self.core.wake_at > self.now:
                return
        raise AssertionError("the negotiator spins")

    def _perform(self, effect):
        match effect:
            case Dial(address):
                self._schedd = Peer(Role.SCHEDD, "h", "me", address)
                self._events.append(Connected(self._schedd))
            case SaveHolders(holdings):
                self._holdings = holdings
                self._events.append(HoldersSaved(effect))
            case SaveUsage():
                self._events.append(UsageSaved(effect))
            case Send(_, WatchDemand(epoch)):
                self._epoch, self._is_watched_anew = epoch, True
            case Send(_, Match() as match):
                self.matches.append(match)
                self.on_match(match)
            case Send(_, Recall(_, slots)):
                self.recalls += slots
                for name in self.claims.keys() & slots:
                    self.claims[name].ad["Recalled"] = True
            case Send(_, Rejections(rejections)):
                self.rejections = rejections
            case Send(self._client, answer):
                self._answer = answer

    def _reuse(self, claim):
        for jobs in sorted(self.queue, key=lambda jobs: -jobs.priority):
            if jobs.idle and jobs.submitter == claim.ad["RemoteUser"] and self._suits(jobs, claim):
                jobs.idle -= 1
                jobs.starts.append((self.now, claim.machine))
                claim.jobs, claim.ends_at = jobs, self.now + jobs.seconds
                return
        self._release(claim)

    def _suits(self, jobs, claim):
        request = requested(jobs.ad, claim.ad)
        return (
            "Recalled" not in claim.ad
            and concurrency_limits(jobs.ad) == claim.limits
            and request
            and fits(request, claim.ad)
            and not wastes_slot(request, {name: claim.ad[name] for name in _RESOURCES})
            and matches(jobs.ad, claim.ad, EPOCH + self.now)
        )

    def _release(self, claim):
        machine = self.machines[claim.machine]
        machine.update({name: machine[name] + claim.ad[name] for name in _RESOURCES})
        del self.claims[claim.ad["Name"]]
        self._advertise(machine, gone=[AdKey("machine", claim.ad["Name"])])

    def _advertise(self, *ads, gone=()):
        listings = [
            ListedAd(AdKey("machine", ad["Name"]), ad.copy(), ad.get("ParentSlot") or ad["Name"])
            for ad in ads
        ]
        self._events.append(Received(self._collector, AdChanges(listings, list(gone))))

    def _report_demand(self, complete=False, seen=()):
        limits = sum((Counter(claim.limits) for claim in self.claims.values()), Counter())
        self.most_of_limits |= limits
        if self._epoch:
            autoclusters = [
                AutoclusterDemand(j.id, j.submitter, j.idle, j.priority, int(j.id), j.ad) for j in self.queue
            ]
            self._events.append(
                Received(self._schedd, Demand(complete, autoclusters, list(seen), dict(limits)))
            )

    def _read(self, config):
        (self._folder / "config.d").mkdir(exist_ok=True)
        (self._folder / "config.d" / "test.conf").write_text(textwrap.dedent(config), encoding="utf-8")
        return read_settings(load_config(self._folder, "NEGOTIATOR"))
