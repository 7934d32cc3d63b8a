"""Tracks one daemon: whether it is alive and answers, and when to restart it."""

from __future__ import annotations

import math
from enum import Enum, auto

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.protocol.messages.session import Ping
from pybatchd.daemons.master.events import (
    DumpStack,
    Effect,
    Kill,
    Launch,
    Report,
    SendPing,
    Settings,
    Terminate,
)

# Loading Python on a busy machine takes a while, however short NOT_RESPONDING_TIMEOUT is.
LEAST_START_TIME_S = 60.0
EXIT_TIME_S = 5.0
_DUMP_TIME_S = 0.3
_POSTPONEMENT_S = 0.25
_FIRST_BACKOFF_S = 0.05
_BACKOFF_FACTOR = 1.4


class DaemonState(Enum):
    DOWN = auto()
    UP = auto()
    # It has been told to exit, or has hung, and is killed when its time is up.
    ENDING = auto()


class SupervisedDaemon:
    """The master's record of one daemon, which lasts across that daemon's restarts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.state = DaemonState.DOWN
        self.restarts = 0
        self.failed_starts = 0
        self.launch_at = 0.0
        # The latest ping that this process has answered, and whether it said that it was quiet.
        self.answered_ping: Ping | None = None
        self.is_quiet = False
        self.has_cache = False
        self.is_adopted = False
        self._failures = 0
        self._up_since = 0.0
        self._answered_at = 0.0
        # When the unanswered ping was sent, or the process came up.
        self._asked_at: float | None = None
        self._is_ping_due = False
        self._is_answer_stale = False
        self._kill_at = math.inf
        self._hung_cause = ""

    def came_up(self, now: float, *, is_adopted: bool) -> None:
        self.state = DaemonState.UP
        self.answered_ping = None
        self.is_quiet = False
        self.is_adopted = is_adopted
        self._up_since = self._asked_at = now
        self._is_ping_due = False
        self._hung_cause = ""

    def launch(self, now: float) -> Effect:
        self.restarts += self._failures > 0
        self.came_up(now, is_adopted=False)
        return Launch(self.name)

    def postpone(self, now: float) -> None:
        self.state, self.launch_at = DaemonState.DOWN, now + _POSTPONEMENT_S
        self.restarts -= self._failures > 0

    def linked(self) -> None:
        self._is_ping_due = True

    def discard_answers(self) -> None:
        """Count only an answer to a ping that is sent from now on."""
        self.answered_ping, self.is_quiet = None, False
        self._is_answer_stale = self._asked_at is not None

    def answered(self, ping: Ping, quiet: bool, now: float) -> None:
        if not self._is_answer_stale:
            self.answered_ping, self.is_quiet = ping, quiet
        self._is_answer_stale = False
        self._answered_at, self._asked_at = now, None
        self.failed_starts = 0

    def terminate(self, now: float) -> list[Effect]:
        if self.state is not DaemonState.UP:
            return []
        self.state, self._kill_at = DaemonState.ENDING, now + EXIT_TIME_S
        return [Terminate(self.name)]

    def exited(self, cause: str, settings: Settings, now: float) -> list[Effect]:
        was_told_to = self.state is DaemonState.ENDING and not self._hung_cause
        self.state, self.launch_at = DaemonState.DOWN, now
        if was_told_to:
            self._failures = 0
            return []
        if self.answered_ping is None:
            self.failed_starts += 1
        elif self._answered_at - self._up_since >= settings.recovery_s:
            self._failures = 0
        if self._failures:
            ceiling_s = settings.backoff_ceiling_s
            self.launch_at += backoff_s(self._failures - 1, _FIRST_BACKOFF_S, ceiling_s, _BACKOFF_FACTOR)
        self._failures += 1
        return [Report(self.name, self._hung_cause or cause)]

    def watch(self, ping: Ping, interval_s: float, timeout_s: float, now: float) -> list[Effect]:
        """Ping the daemon when that is due, and end it if its answer is overdue."""
        if self.state is DaemonState.ENDING and now >= self._kill_at:
            self._kill_at = math.inf
            return [Kill(self.name)]
        if self.state is not DaemonState.UP:
            return []
        if self._asked_at is None and (self.answered_ping != ping or now >= self._answered_at + interval_s):
            self._asked_at, self._is_ping_due = now, True
        if self._asked_at is not None and now >= self._asked_at + timeout_s:
            self.state, self._kill_at = DaemonState.ENDING, now + _DUMP_TIME_S
            self._hung_cause = f"did not answer for {timeout_s:g} s, and was killed"
            return [DumpStack(self.name)]
        if self._is_ping_due:
            self._is_ping_due = False
            return [SendPing(self.name, ping)]
        return []

    def wake_at(self, interval_s: float, timeout_s: float) -> float:
        if self.state is DaemonState.UP:
            return self._answered_at + interval_s if self._asked_at is None else self._asked_at + timeout_s
        return self._kill_at if self.state is DaemonState.ENDING else math.inf
