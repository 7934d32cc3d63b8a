"""Each daemon's shell, modelled without sockets, files or threads."""

import copy
import math

from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.worker_names import kind_of, owner_of
from pybatchd.common.protocol.messages.claims import Match
from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.collector.core import Collector
from pybatchd.daemons.negotiator.accounting.accountant import Accountant, SaveUsage, UsageSaved
from pybatchd.daemons.negotiator.accounting.limit_holders import HoldersSaved, LimitHolders, SaveHolders
from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.core import Negotiator
from pybatchd.daemons.negotiator.inventory.schedds import Dial, DialFailed, HangUp
from pybatchd.daemons.runtime.events import Send, WantWorkers
from pybatchd.daemons.schedd.model.job_table import ScheddIdentity
from pybatchd.daemons.schedd.recovery import RecoveringSchedd
from pybatchd.daemons.schedd.store.database import CommitError
from pybatchd.daemons.startd.core import Startd
from pybatchd.daemons.startd.model import events as startd_events
from simulation.network import POOL_ACCOUNT, Process


class CollectorShell(Process):
    role = Role.COLLECTOR

    def __init__(self, host, name):
        super().__init__(host, name)
        self.core = Collector(lifetime_s=900)


class MuteSchedd(Process):
    """A schedd that accepts every connection and never answers."""

    role = Role.SCHEDD
    wake_at = math.inf

    def step(self, events, now):
        return []


class HoldersFile:
    def __init__(self):
        self.holdings = []
        # The schedds that a full disk kept off the record.
        self.missed = set()


class NegotiatorShell(Process):
    role = Role.NEGOTIATOR

    def __init__(self, host, name):
        super().__init__(host, name)
        accountant = Accountant(UsageTable(dict(host.accounts), host.now().steady), [])
        ad = ClassAd({"MyType": "Negotiator", "Name": host.name, "MyAddress": host.address_of(name)})
        self._file = vars(host).setdefault("holders_file", HoldersFile())
        self.core = Negotiator(
            host.settings[name],
            accountant,
            LimitHolders(self._file.holdings),
            ad,
            f"n{next(self.world.numbers)}",
        )
        self.stay_linked("collector")

    def step(self, events, now):
        effects = self.core.step(events, now)
        for effect in effects:
            if isinstance(effect, Send) and isinstance(effect.message, Match):
                reported = {each.name for each in self.core._schedds if each.limits_in_use is not None}
                recorded = {host.name for host in self.world.submit_hosts} - self._file.missed
                self.world.auditor.schedds_known_at[effect.message.id] = reported | recorded
        return effects

    def perform(self, effect):
        match effect:
            case Dial(address):
                self.stay_linked(address, lambda: self.post(DialFailed(address, "nothing answers")))
            case HangUp(address):
                self.hang_up(address)
            case SaveHolders(holdings):
                if self.host.is_disk_full:
                    self._file.missed.update(schedd for schedd, _ in holdings)
                else:
                    self._file.holdings = holdings
                self.post(HoldersSaved(effect))
            case SaveUsage() if self.host.is_disk_full:
                self.post(UsageSaved(effect, "the disk is full"))
            case SaveUsage():
                self.host.accounts = dict(effect.accounts)
                self.post(UsageSaved(effect))
            case _:
                super().perform(effect)


class _WorkerKeeper(Process):
    _workers = frozenset()

    def keep_workers(self, names):
        self.host.master.want(self.name, names)
        self.link_to_exactly(names, self._workers)
        self._workers = names

    def find_starters(self):
        return [name for name in self.host.processes if kind_of(name) == "starter" and owner_of(name)]


class ScheddShell(_WorkerKeeper):
    role = Role.SCHEDD

    def __init__(self, host, name):
        super().__init__(host, name)
        life = str(next(self.world.numbers))
        identity = ScheddIdentity(
            name=host.name,
            address=host.address_of(name),
            incarnation=life,
            account=POOL_ACCOUNT,
            is_system_pool=self.world.is_system_pool,
            secret=life.encode(),
            spool_of=lambda user, job: f"/spool/{user}/{job}",
            find_starters=self.find_starters,
        )
        self.core = RecoveringSchedd(identity, host.settings[name], host.store, host.now())
        self.stay_linked("collector")

    @property
    def is_quiet(self):
        return self.core.is_quiet

    def step(self, events, now):
        changes, effects = self.core.step(events, now)
        if changes:
            if not self.survives():
                return []
            store = self.host.store
            store._db.execute(f"PRAGMA query_only = {self.host.is_disk_full}")
            try:
                store.commit(changes, self.core.settings.max_history_jobs)
            except CommitError as error:
                return self.core.commit_failed(str(error), now)
            self.world.auditor.committed(self.host, changes)
        self.core.committed(changes, effects)
        return effects

    def perform(self, effect):
        if isinstance(effect, WantWorkers):
            self.keep_workers(effect.names)
        else:
            super().perform(effect)


class StartdShell(_WorkerKeeper):
    role = Role.STARTD

    def __init__(self, host, name):
        super().__init__(host, name)
        self._schedds = frozenset()
        self.core = Startd(
            host.name,
            host.address_of(name),
            f"c{next(self.world.numbers)}",
            host.settings[name],
            copy.deepcopy(host.saved),
            self._measure(),
            host.now(),
            b"seal" if self.world.is_system_pool else b"",
        )
        self.stay_linked("collector")
        if self.world.is_system_pool:
            self.post(startd_events.StartersFound(frozenset(self.find_starters())))
        else:
            self.keep_workers(frozenset({"starter"}))

    @property
    def is_quiet(self):
        return self.core.is_quiet()

    def step(self, events, now):
        effects = self.core.step(events, now)
        if not (effects and isinstance(save := effects[0], startd_events.Save)):
            return effects
        if self.survives() and not self.host.is_disk_full:
            self.host.saved = save.saved
        return effects[1:] + [Send(client, Done()) for client in save.clients]

    def perform(self, effect):
        match effect:
            case startd_events.Measure():
                self.post(self._measure())
            case startd_events.DialSchedds(addresses):
                self.link_to_exactly(addresses, self._schedds)
                self._schedds = addresses
            case WantWorkers(names):
                self.keep_workers(names)
            case startd_events.KillStarter(name):
                if starter := self.host.processes.get(name):
                    self.world.tell(starter, "killed at the startd's request")
                    starter.die()
            case _:
                super().perform(effect)

    def _measure(self):
        """The machine's owner comes and goes for as long as the storm lasts."""
        idle_s = 0 if self.world.is_stormy and self.world.happens(0.3) else 3600
        return startd_events.Measured(0.0, idle_s, idle_s, 0 if self.host.is_disk_full else 10**7, 720, 3)
