"""The events that the startd's core takes, the effects that it returns, and the context of a step."""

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
    """The machine's load, idle times, free disk and local time at one poll."""

    load_average: float
    keyboard_idle_s: int
    console_idle_s: int
    free_disk_kib: int
    # Local time: minutes since midnight, and days since Sunday.
    clock_minute: int
    clock_day: int
    # Why the desktop's input cannot be observed. Both idle times are then 0.
    desktop_problem: str = ""


@attrs.frozen
class Probed:
    """The output of a probe, which replaces all of its earlier attributes."""

    probe: str
    attributes: dict[str, Attribute]


@attrs.frozen
class Reconfigured:
    settings: Settings


@attrs.frozen
class StartersFound:
    """The starters that an earlier startd used, alive or not. A system pool's shell posts it once."""

    names: frozenset[str]


@attrs.frozen
class StarterRefused:
    """The master would refuse to launch this starter."""

    name: str
    reason: str


LocalEvent = Measured | Probed | Reconfigured | WindDownChanged | StartersFound | StarterRefused


@attrs.frozen
class Measure:
    """Asks the shell to post a `Measured`."""


@attrs.frozen
class DialSchedds:
    """Stay connected to these addresses, and to no others."""

    addresses: frozenset[str]


@attrs.frozen
class Save:
    """Write the state to disk and then answer the clients. It is the first effect of its step."""

    saved: SavedState
    clients: list[Peer]


@attrs.frozen
class KillStarter:
    """Have the master kill this starter and all of its jobs."""

    name: str


Effect = Send | Close | Log | Measure | DialSchedds | Save | WantWorkers | KillStarter


class Context:
    """What all parts of the core share: the time, the connected peers, the timer and the effects."""

    def __init__(self, now: Now, is_system_pool: bool) -> None:
        self.now = now
        self.is_system_pool = is_system_pool
        self.effects: list[Effect] = []
        self.collector: Peer | None = None
        # A starter is added once it has listed its runs.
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
        self.set_timer(deadline)
        return False
