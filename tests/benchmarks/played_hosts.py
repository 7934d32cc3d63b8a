"""Execute hosts by the thousand in one process.

Each is a real startd's core with its own certificate and its own TLS connections to the collector, the
registrar and the schedd. Its starter and its measurements are played, so no job has a process.
"""

import math
import random
import socket
import time
from collections import Counter
from functools import cache

import trio

from pybatchd.common.config import load_config
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security import certificates
from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import new_context
from pybatchd.common.protocol.frames import PROTOCOL_VERSION
from pybatchd.common.protocol.messages import runs
from pybatchd.common.protocol.messages.members import MemberStatus, Revocations
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.rights import Permissions
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.daemons.collector.ca import CertificateIssuer
from pybatchd.daemons.collector.members import Member
from pybatchd.daemons.runtime.daemon import now
from pybatchd.daemons.runtime.events import Log, Now, Peer, Received, Send
from pybatchd.daemons.runtime.loop import EventLoop
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.net.remote.tls_cipher import TlsCipher
from pybatchd.daemons.startd.core import Startd
from pybatchd.daemons.startd.model.events import DialSchedds, Measured
from pybatchd.daemons.startd.model.records import SavedState
from pybatchd.daemons.startd.model.settings import read_settings

CPUS = 50
# One host in so many has a partitionable slot. The others have a static slot for each CPU.
PARTITIONABLE_EVERY = 4
# HTCondor's default for both a running job's reports and the refresh of slot ads.
UPDATE_INTERVAL_S = 300
SHARED_CONFIG = "FILESYSTEM_DOMAIN = fleet"
_FIRST_UPDATE_S = 0.5
_CERTIFICATE_S = 86400
# This one process could not answer thousands of handshakes in time.
_HANDSHAKES_AT_ONCE = 64
_STARTER = Peer(Role.STARTER, "starter", "", dialled="starter")


def enrol(home, names, folder):
    """Write hosts into a stopped pool's member table. Returns the TLS context of each."""
    membership = read_membership(home)
    certifier, contexts = CertificateIssuer(SecurityPaths(home), membership), {}
    with certifier.changing() as table:
        for name in names:
            key = certificates.new_key()
            request = certificates.signing_request(key)
            key_id = certificates.key_id_of(request)
            table.members[key_id] = Member(name, HostRole.EXECUTE, "", "", request, secret_hash=name)
            file = folder / f"{name}.pem"
            file.write_text(certifier.certify(key_id, _CERTIFICATE_S) + key, encoding="ascii")
            contexts[name] = new_context(membership.authority)
            contexts[name].load_cert_chain(file)
    return contexts


@cache
def _settings(folder, is_partitionable, model):
    home = Home(folder / f"model-{is_partitionable}-{model}")
    home.create()
    config = f"""
        {SHARED_CONFIG}
        NUM_CPUS = {CPUS}
        MEMORY = {(128 + 32 * model) * 1024}
        SLOT_TYPE_1 = {"100%" if is_partitionable else "cpus=1"}
        SLOT_TYPE_1_PARTITIONABLE = {is_partitionable}
        NUM_SLOTS_TYPE_1 = {1 if is_partitionable else CPUS}
        UPDATE_INTERVAL = {UPDATE_INTERVAL_S}
        Hall = "{"new" if is_partitionable else "old"}"
        CpuModel = "model {model}"
        STARTD_ATTRS = Hall CpuModel
    """
    (home.config_folder / "host.conf").write_text(config, encoding="utf-8")
    return read_settings(load_config(home.path, "STARTD"))


class Tally:
    """What all the hosts have seen."""

    def __init__(self):
        self.starts = Counter()
        # Of messages from the startds to the schedd, of renewed leases, and of forgotten runs.
        self.counts = Counter()
        # Anything that a healthy pool does not do, such as losing a lease.
        self.troubles = Counter()


class PlayedStarter:
    """Plays long jobs: it announces each bundle's first run at once, and returns the others."""

    def __init__(self, tally, tell):
        self.wake_at = math.inf
        self._tally = tally
        self._tell = tell
        self._lease_s = self._renew_at = math.inf
        # By bundle: the end of its lease, its run, and when that run's next update is due.
        self._lease_ends = {}
        self._runs = {}
        self._update_at = {}
        self._cpu_s = 0.0
        tell(runs.BundlesHere([]))

    def take(self, order, at):
        match order:
            case runs.StartBundle():
                if not order.after:
                    self._start_first_run(order, at)
                if returned := order.runs if order.after else order.runs[1:]:
                    self._tell(runs.RunsEnded(order.bundle, [], [each.run for each in returned]))
            case runs.RecallBundle():
                pass
            case runs.LeasesRenewed():
                self._lose_expired(at)
                renewed = self._lease_ends.keys() & order.bundles
                self._lease_ends |= dict.fromkeys(renewed, order.sent_at + self._lease_s)
                self._tally.counts["renewed"] += len(renewed)
            case runs.ForgetBundles():
                self._tally.counts["forgotten"] += sum(bool(self._runs.pop(b, "")) for b in order.bundles)
            case _:
                self._tally.troubles[f"a starter got {type(order).__name__}"] += 1

    def _start_first_run(self, order, at):
        bundle, first = order.bundle, order.runs[0]
        self._tally.starts[first.job_id] += 1
        self._runs[bundle] = first.run
        self._lease_s, self._lease_ends[bundle] = order.lease_s, order.lease_from + order.lease_s
        self._update_at[bundle] = at.steady + _FIRST_UPDATE_S
        self._renew_at = min(self._renew_at, order.lease_from + order.lease_s / 3)
        self.wake_at = min(self.wake_at, self._renew_at, at.steady + _FIRST_UPDATE_S)
        if not order.is_announced:
            self._tell(runs.RunAnnounced(bundle, first.run, at.wall))
        self._tell(runs.RunStarted(first.run, at.wall, pid=1000 + len(self._lease_ends)))

    def tend(self, at):
        if at.steady < self.wake_at:
            return
        self._lose_expired(at)
        if at.steady >= self._renew_at:
            self._renew_at = at.steady + self._lease_s / 3 if self._lease_ends else math.inf
            self._tell(runs.RenewLeases(at.steady, list(self._lease_ends)))
        self.update(at, due_by=at.steady)

    def update(self, at, due_by=math.inf):
        for bundle in [bundle for bundle, due_at in self._update_at.items() if due_at <= due_by]:
            self._update_at[bundle] = at.steady + UPDATE_INTERVAL_S
            self._tell(runs.RunUpdate(self._runs[bundle], self._usage()))
        self.wake_at = min([self._renew_at, *self._update_at.values()])

    def finish(self, at):
        self._lose_expired(at)
        for bundle in list(self._lease_ends):
            self._end(bundle, runs.RunOutcome.EXITED, at, usage=self._usage(), exit_code=0)

    def _usage(self):
        self._cpu_s += 0.25
        return runs.RunUsage(self._cpu_s, self._cpu_s / 50, 400_000, 400_000, 0, 1)

    def _lose_expired(self, at):
        for bundle in [bundle for bundle, ends_at in self._lease_ends.items() if ends_at <= at.steady]:
            self._tally.troubles["a lease was lost"] += 1
            self._end(bundle, runs.RunOutcome.LOST, at, reason="its lease ran out")

    def _end(self, bundle, outcome, at, **fields):
        del self._lease_ends[bundle], self._update_at[bundle]
        self._tell(runs.RunsEnded(bundle, [runs.RunEnded(self._runs[bundle], outcome, at.wall, **fields)]))


class PlayedHost:
    def __init__(self, fleet, number, name, context):
        self.name = name
        self._fleet = fleet
        self._context = context
        self._loop = EventLoop()
        self._ahead_s = 0.0
        self._schedds = set()
        chance = random.Random(number)
        measured = Measured(chance.random(), 9999, 9999, chance.randrange(2**28, 2**30), 600, 2)
        settings = _settings(fleet.folder, number % PARTITIONABLE_EVERY == 0, number % 5)
        self._core = Startd(
            name, f"<127.0.0.1:{1024 + number}>", name, settings, SavedState(), measured, now()
        )
        self.starter = PlayedStarter(fleet.tally, lambda report: self._loop.post(Received(_STARTER, report)))

    def now(self):
        wall, steady = now()
        return Now(wall, steady + self._ahead_s)

    def skip(self, seconds):
        """Put its steady clock ahead, which brings its next refresh closer. Only while it has no runs."""
        self._ahead_s += seconds
        self._loop.post(None)

    async def live(self, collector):
        nursery, tally = self._fleet.nursery, self._fleet.tally
        nursery.start_soon(self._follow_registrar, collector)
        nursery.start_soon(self._carry, collector, Role.COLLECTOR.value)
        while True:
            events = await self._loop.take(min(self._core.wake_at, self.starter.wake_at) - self._ahead_s)
            at = self.now()
            effects = self._core.step(events, at)
            for effect in effects:
                match effect:
                    case Send(peer, order) if peer is _STARTER:
                        self.starter.take(order, at)
                    case Send(_, message):
                        tally.counts[type(message).__name__] += 1
                    case Log(event, _, is_warning) if is_warning or event.endswith("refused"):
                        tally.troubles[event] += 1
                    case DialSchedds(addresses):
                        for address in addresses - self._schedds:
                            nursery.start_soon(self._carry, Address.parse(address), address)
                        self._schedds |= addresses
            self._loop.perform(effect for effect in effects if isinstance(effect, Send))
            self.starter.tend(at)

    async def _carry(self, address, dialled):
        """A connection that breaks ends the whole play."""
        with await self._call(address, dialled) as link:
            await self._loop.carry(link)

    async def _follow_registrar(self, address):
        with await self._call(address, to="registrar") as link:
            link.send(Revocations([], []))
            link.send(MemberStatus(time.time() + _CERTIFICATE_S / 3, 0, "", ""))
            while True:
                await link.receive()

    async def _call(self, address, dialled="", to=""):
        async with self._fleet.handshakes:
            link = Link(socket.socket(), self._fleet.nursery)
            await link.connect(address)
            await TlsCipher(self._context, is_server=False).shake_hands(link)
            link.send(Hello(PROTOCOL_VERSION, Role.STARTD, "", self.name, to=to))
            welcome = await link.expect(Welcome)
        link.admit(Peer(welcome.role, welcome.name, "", dialled), Permissions(welcome.role, Role.STARTD))
        return link


class Fleet:
    def __init__(self, contexts, folder, nursery):
        self.folder = folder
        self.nursery = nursery
        self.tally = Tally()
        self.handshakes = trio.Semaphore(_HANDSHAKES_AT_ONCE)
        self.hosts = [PlayedHost(self, number, *each) for number, each in enumerate(contexts.items())]

    def start(self, collector):
        for host in self.hosts:
            self.nursery.start_soon(host.live, collector)
