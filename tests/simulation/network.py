"""Processes, and the TCP connections between them.

Every message passes the product's encoder, its decoder and its check of rights.
"""

import math
from collections import deque

from pybatchd.common.pool.security.vouching import Vouching
from pybatchd.common.protocol.frames import FrameReader, ProtocolError
from pybatchd.common.protocol.messages import runs, shadow
from pybatchd.common.protocol.rights import Permissions
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import encode
from pybatchd.daemons.runtime.events import Connected, Disconnected, Peer, Received
from pybatchd.daemons.runtime.loop import LONGEST_WAIT_S, sort_effects
from simulation.violations import ViolationError, validate

POOL_ACCOUNT = "pool"
_OPENED, _CLOSED = "opened", "closed"
_HANDOVERS = ("Submit", "Match", "ClaimGranted", "StartBundle")
# The messages that a daemon may repeat after a break. TCP itself delivers nothing twice.
_REPEATABLE = (
    *(
        runs.RunAnnounced,
        runs.RunStarted,
        runs.RunUpdate,
        runs.RunsEnded,
        runs.RenewLeases,
        runs.LeasesRenewed,
    ),
    *(runs.StopRun, runs.FreezeRun, runs.RecallBundle, runs.ForgetBundles, shadow.LogWritten),
)
_CONTAINED_FAILURES = ("step_failed", "internal_error")


def _host_role(process):
    """Return the role in which the process's host would have joined the pool."""
    if process.host is process.world.hosts[0]:
        return HostRole.CENTRAL
    return HostRole.SUBMIT if process.role is Role.SCHEDD else HostRole.EXECUTE


class End:
    """One end of a connection, with the frames that are on their way to it."""

    def __init__(self, process, remote, dialled="", on_closed=None):
        self.process, self.world, self.other = process, process.world, None
        self.is_remote = process.host is not remote.host
        self.peer = Peer(remote.role, remote.host.name, remote.account, dialled)
        if self.is_remote:
            self.peer.host, self.peer.vouching = remote.host.name, Vouching(remote.host.name, "lab")
        if remote.role is Role.SCHEDD and not dialled:
            self.peer.public_address = remote.host.address_of(remote.name)
        host_role = _host_role(remote) if self.is_remote else None
        self._permissions = Permissions(remote.role, process.role, host_role, remote.account == POOL_ACCOUNT)
        self._on_closed = on_closed
        self._latency_s = self.world.span(1e-4, 0.05 if self.is_remote and not self.world.is_fast else 0.002)
        self._coming = deque()
        self._reader = FrameReader()
        self._is_open = self._is_doomed = False
        process.ends[self.peer] = self

    def expect(self, item, delay_s=0.0):
        world = self.world
        if self._is_doomed:
            return
        if world.is_stormy and world.happens(0.01):
            delay_s += world.span(0.05, 4 if self.is_remote else 0.5)
        arrives_at = max(world.time + self._latency_s + delay_s, self._coming[-1][0] if self._coming else 0)
        self._is_doomed = item is _CLOSED
        if not self._coming:
            world.after(arrives_at - world.time, self._receive)
        self._coming.append((arrives_at, item))

    def break_off(self, notice_s=0.0):
        """Break the connection. The last frames on their way may be lost, and this end may notice late."""
        if not self._is_doomed:
            for _ in range(self.world.chance.randint(0, len(self._coming))):
                self._coming.pop()
            self.expect(_CLOSED, notice_s)

    def close(self):
        if self.process.ends.pop(self.peer, None) is None:
            return
        if self.world.is_stormy and self.world.happens(0.3):
            self.other.break_off()
        self.other.expect(_CLOSED)
        if self._is_open:
            self.process.post(Disconnected(self.peer))
        if self._on_closed:
            self._on_closed()

    def _receive(self):
        process, world = self.process, self.world
        if self.peer not in process.ends:
            return
        if not (process.can_run and self.other.process.host.reaches(process.host)):
            world.when_unblocked(self._receive)
            return
        while self._coming and self._coming[0][0] <= world.time + 1e-9:
            self._take(self._coming.popleft()[1])
        if self._coming:
            world.after(self._coming[0][0] - world.time, self._receive)

    def _take(self, item):
        if item is _CLOSED:
            self.close()
        elif item is _OPENED:
            self._is_open = True
            self.process.post(Connected(self.peer))
            if not self.peer.dialled:
                self.other.expect(_OPENED)
        else:
            self._reader.feed(item)
            message = self._decode(*self._reader.next_frame())
            if self.world.tells_messages:
                self.world.tell(self.process, f"  from {self.other.process}: {str(message)[:400]}")
            self.process.post(Received(self.peer, message))

    def _decode(self, kind, fields):
        """Apply the product's rights to the message, as a real connection does."""
        try:
            message = self._permissions.decode(kind, fields)
        except ProtocolError as error:
            raise ViolationError("no crash", f"{self.process} drops {self.other.process}: {error}") from None
        if self._permissions.refuse_unless_administrator(message):
            raise ViolationError("no crash", f"{self.other.process} is no administrator, and sent {kind}")
        return message


class Process:
    """A modelled shell. A subclass has a `role` and a `core`, and performs its daemon's own effects."""

    account = POOL_ACCOUNT
    is_quiet = True
    skips_validation = False
    core = None

    def __init__(self, host, name):
        self.host, self.name, self.world = host, name, host.world
        self.is_alive, self.is_paused = True, False
        # The process is killed after this many further effects.
        self.effects_left = math.inf
        self.ends = {}
        self.stepped_at = -math.inf
        self._inbox = []
        self._calls = {}
        self._step_at = math.inf
        host.processes[name] = self
        self._step_in(0.0)

    def __str__(self):
        return f"{self.host}/{self.name}"

    @property
    def can_run(self):
        return self.is_alive and self.host.is_awake and not self.is_paused

    @property
    def wake_at(self):
        return self.core.wake_at

    def step(self, events, now):
        return self.core.step(events, now)

    def perform(self, effect):
        raise NotImplementedError(f"the simulation cannot perform {effect}")

    def post(self, event):
        self._inbox.append(event)
        self._step_in(self.world.chance.random() * 0.003)

    def after(self, delay_s, action, *arguments):
        """Schedule an action. It is put off while the process is paused, and dropped if the process dies."""
        self.world.after(delay_s, self._when_able, action, arguments)

    def survives(self):
        """Count one effect, and return whether the process is still alive to perform it."""
        self.effects_left -= 1
        if self.effects_left < 0 and self.is_alive:
            self.world.tell(self, "FAULT: killed between two effects")
            self.die()
        return self.is_alive

    def die(self, is_silent=False):
        if not self.is_alive:
            return
        self.is_alive = False
        del self.host.processes[self.name]
        for end in list(self.ends.values()):
            if is_silent:
                # The other side finds out by its keep-alive probes.
                end.other.break_off(self.world.span(1, 40))
            end.close()
        if self.host.master:
            self.host.master.note_exit(self.name)

    def send(self, peer, message):
        if end := self.ends.get(peer):
            frame = encode(message)
            self.world.note_sent(frame)
            end.other.expect(frame)
            if self.host.repeats_itself and isinstance(message, _REPEATABLE):
                end.other.expect(frame, self.world.span(1e-4, 0.1))
            if type(message).__name__ in _HANDOVERS:
                is_bundled = isinstance(message, runs.StartBundle) and not message.is_announced
                job = f"{self.host}#{self.world.chance.choice(message.runs).job_id}" if is_bundled else None
                self.world.on_critical_moment([self.host, end.other.process.host], job)

    def stay_linked(self, target, on_failure=None):
        """Keep a connection to `target`, which is an address or a daemon's name."""
        call = self._calls[target] = object()
        dialled_at = -math.inf

        def dial_soon():
            is_failing = self.world.time < dialled_at + 1
            self.after(self.world.span(0.5 if is_failing else 0.01, 2), dial)

        def dial():
            nonlocal dialled_at
            dialled_at = self.world.time
            if self._calls.get(target) is call and not self.dial(target, dial_soon):
                dial_soon()
                if on_failure:
                    on_failure()

        self.after(0.0, dial)

    def hang_up(self, target):
        del self._calls[target]
        for end in [end for end in self.ends.values() if end.peer.dialled == target]:
            end.close()

    def link_to_exactly(self, targets, before):
        for target in sorted(before - targets):
            self.hang_up(target)
        for target in sorted(targets - before):
            self.stay_linked(target)

    def dial(self, target, on_closed=None):
        near = self.world.hosts[0] if target == "collector" else self.host
        host, name = self.world.addresses.get(target, (near, target))
        remote = host.processes.get(name)
        if not (remote and remote.can_run and self.host.reaches(host) and host.reaches(self.host)):
            return False
        ours, theirs = End(self, remote, target, on_closed), End(remote, self)
        ours.other, theirs.other = theirs, ours
        theirs.expect(_OPENED)
        return True

    def _when_able(self, action, arguments):
        if self.can_run:
            action(*arguments)
        elif self.is_alive:
            self.world.when_unblocked(self._when_able, action, arguments)

    def _step_in(self, delay_s):
        if (due := self.world.time + delay_s) < self._step_at:
            self._step_at = due
            self.after(delay_s, self._step_if_due, due)

    def _step_if_due(self, due):
        if due != self._step_at:
            return
        events, self._inbox, self._step_at = self._inbox, [], math.inf
        now = self.host.now()
        self.stepped_at = now.steady
        self.world.counts["steps"] += 1
        effects = self.step(events, now)
        if self.is_alive and self.world.validates and not self.skips_validation:
            validate(self, self.core)
        self._perform_all(effects)
        self._step_in(min(max(self.host.seconds_until(self.wake_at), 0) + 1e-4, LONGEST_WAIT_S))

    def _perform_all(self, effects):
        """Perform the effects in the order of the real event loop. The process may die between any two."""
        outgoing, closing, lines, others = sort_effects(effects)
        for peer, messages in outgoing.items():
            for message in messages:
                if self.survives():
                    self.send(peer, message)
        for peer in closing:
            if self.survives() and (end := self.ends.get(peer)):
                end.close()
        for line in lines:
            self._log(line)
        for effect in others:
            if self.survives():
                self.perform(effect)

    def _log(self, line):
        self.world.tell(self, line)
        self.world.counts[line.event] += 1
        if line.event in _CONTAINED_FAILURES:
            raise ViolationError("no crash", f"{self} failed inside:\n{line.fields['exception']}")
