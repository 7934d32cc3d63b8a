"""Processes, and the TCP connections between them. Every message passes the real encoder and decoder."""

import math
from collections import deque

from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.security.vouching import ANY, GRANTS
from pybatchd.common.protocol.frames import FrameReader
from pybatchd.common.protocol.messages import runs, shadow
from pybatchd.common.protocol.schema import Role, decode, encode
from pybatchd.daemons.runtime.events import Close, Connected, Disconnected, Log, Peer, Received, Send
from simulation.world import ViolationError

POOL_ACCOUNT = "pool"
_OPENED, _CLOSED = "opened", "closed"
# As in the switchboard.
_LONGEST_WAIT_S = 10.0
_ORDER_OF_EFFECTS = {Send: 0, Close: 1, Log: 2}
_HANDOVERS = ("Submit", "Match", "ClaimGranted", "StartRun")
# What a daemon may say again after a break. TCP itself delivers nothing twice.
_REPEATABLE = (
    *(runs.RunStarted, runs.RunUpdate, runs.RunEnded, runs.RenewLeases, runs.LeasesRenewed),
    *(runs.StopRun, runs.FreezeRun, runs.WithdrawRun, runs.ForgetRuns, shadow.LogWritten),
)
_CONTAINED_FAILURES = ("step_failed", "internal_error")


def _place_in_order(effect):
    return _ORDER_OF_EFFECTS.get(type(effect), len(_ORDER_OF_EFFECTS))


class End:
    """One end of a connection, with what is on its way there."""

    def __init__(self, process, remote, dialled="", on_closed=None):
        self.process, self.world, self.other = process, process.world, None
        self.is_remote = process.host is not remote.host
        self.peer = Peer(remote.role, remote.host.name, remote.account, dialled)
        if self.is_remote:
            self.peer.host, self.peer.domain = remote.host.name, "lab"
        if remote.role is Role.SCHEDD and not dialled:
            self.peer.door = remote.host.address_of(remote.name)
        self._on_closed = on_closed
        self._latency_s = self.world.span(1e-4, 0.05 if self.is_remote and not self.world.is_hasty else 0.002)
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
        """The last of what is on its way may be lost, and this end may take long to notice."""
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
            message = decode(*self._reader.next_frame(), self.peer.role)
            if self.is_remote:
                self._check_grant(type(message).__name__)
            if self.world.tells_messages:
                self.world.tell(self.process, f"  from {self.other.process}: {str(message)[:400]}")
            self.process.post(Received(self.peer, message))

    def _check_grant(self, kind):
        sender = self.other.process
        if sender.host is self.world.hosts[0]:
            standing = HostRole.CENTRAL
        else:
            standing = HostRole.SUBMIT if sender.role is Role.SCHEDD else HostRole.EXECUTE
        granted = GRANTS.get((standing, sender.role, self.process.role), ())
        if granted is not ANY and kind not in granted and kind != "Refusal":
            raise ViolationError("no crash", f"the role table bars {kind} from {sender} to {self.process}")


class Process:
    """A shell. A subclass has a `role` and a `core`, and performs the effects that are its own."""

    account = POOL_ACCOUNT
    is_quiet = True

    def __init__(self, host, name):
        self.host, self.name, self.world = host, name, host.world
        self.is_alive, self.is_paused = True, False
        # It is killed after this many further effects.
        self.fuse = math.inf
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
        """Later if the process is paused by then, and never if it is dead."""
        self.world.after(delay_s, self._when_able, action, arguments)

    def survives(self):
        """Asked before each effect."""
        self.fuse -= 1
        if self.fuse < 0 and self.is_alive:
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
                job = f"{self.host}#{message.job_id}" if getattr(message, "after", "") else None
                self.world.on_delicate_moment([self.host, end.other.process.host], job)

    def stay_linked(self, target, on_failure=None):
        """`target` is an address, or a daemon's name."""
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
        for effect in sorted(self.step(events, now), key=_place_in_order):
            if isinstance(effect, Log):
                self._log(effect)
            elif self.survives():
                self._carry_out(effect)
        self._step_in(min(max(self.host.seconds_until(self.wake_at), 0) + 1e-4, _LONGEST_WAIT_S))

    def _carry_out(self, effect):
        if isinstance(effect, Send):
            self.send(effect.peer, effect.message)
        elif not isinstance(effect, Close):
            self.perform(effect)
        elif end := self.ends.get(effect.peer):
            end.close()

    def _log(self, line):
        self.world.tell(self, line)
        self.world.counts[line.event] += 1
        if line.event in _CONTAINED_FAILURES:
            raise ViolationError("no crash", f"{self} failed inside:\n{line.fields['exception']}")
