"""The startd's own events and effects, and the outbox in which its core gathers effects."""

from __future__ import annotations

import math
import traceback

import attrs

from pybatchd.common.classad import Attribute
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Log, Now, Peer, Send, WantWorkers, WindDownChanged
from pybatchd.daemons.startd.model.records import SavedState
from pybatchd.daemons.startd.model.settings import Settings


@attrs.frozen
class Measured:
    load_average: float
    keyboard_idle_s: int
    console_idle_s: int
    free_disk_kib: int
    # Local time: minutes since midnight, and days since Sunday.
    clock_minute: int
    clock_day: int
    # Why a person may be at the desk unseen. Both idle times are then 0.
    desktop_problem: str = ""


@attrs.frozen
class Probed:
    """Replaces all that this probe gave before."""

    probe: str
    attributes: dict[str, Attribute]


@attrs.frozen
class Reconfigured:
    settings: Settings


@attrs.frozen
class StartersFound:
    """Once, in a system pool: those that were running before this startd."""

    names: frozenset[str]


@attrs.frozen
class StarterRefused:
    """The master would never start it."""

    name: str
    reason: str


LocalEvent = Measured | Probed | Reconfigured | WindDownChanged | StartersFound | StarterRefused


@attrs.frozen
class Measure:
    """Asks for a Measured."""


@attrs.frozen
class DialSchedds:
    """Stay connected to these addresses, and to no others."""

    addresses: frozenset[str]


@attrs.frozen
class Save:
    """Comes before the sends of its batch. The clients are answered once it is on disk."""

    saved: SavedState
    clients: list[Peer]


@attrs.frozen
class KillStarter:
    """With all of its jobs."""

    name: str


Effect = Send | Close | Log | Measure | DialSchedds | Save | WantWorkers | KillStarter


class Context:
    """The present time, who is connected, and what to do when the batch of events is over."""

    def __init__(self, now: Now, is_system_pool: bool) -> None:
        self.now = now
        self.is_system_pool = is_system_pool
        self.effects: list[Effect] = []
        self.collector: Peer | None = None
        # Only those that have said which runs they have.
        self.starters: dict[str, Peer] = {}
        self.schedds: dict[str, Peer] = {}
        self.timer_at = math.inf
        self.must_save = False

    def send(self, peer: Peer | None, message: Message) -> None:
        if peer:
            self.effects.append(Send(peer, message))

    def tell_schedd(self, name: str, message: Message) -> None:
        self.send(self.schedds.get(name), message)

    def tell_starter(self, name: str, message: Message) -> None:
        self.send(self.starters.get(name), message)

    def log(self, event: str, **fields: object) -> None:
        self.effects.append(Log(event, fields))

    def warn(self, event: str, **fields: object) -> None:
        self.effects.append(Log(event, fields, is_warning=True))

    def report_failure(self, **fields: object) -> None:
        """Log the exception being handled."""
        self.warn("internal_error", **fields, exception=traceback.format_exc())

    def set_timer(self, when: float) -> None:
        """Have the core take a step at that time, in which it reviews every slot."""
        self.timer_at = min(self.timer_at, when)

    def is_due_else_set_timer(self, deadline: float) -> bool:
        """Return whether the deadline has passed. If it has not, set the timer for it."""
        if self.now.steady >= deadline:
            return True
        if deadline < self.timer_at:
            self.timer_at = deadline
        return False
