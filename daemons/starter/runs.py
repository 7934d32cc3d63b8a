"""What the starter knows of its runs and of those who control them."""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from pybatchd.common.protocol.messages.runs import (
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
    StartRun,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer

# Enough to keep a slot busy while more are fetched.
_LONG_LINE = 4


class KillReason(NamedTuple):
    """Why we are ending a run."""

    outcome: RunOutcome
    reason: str
    hold_code: int = 0
    hold_subcode: int = 0


@attrs.define
class Controller:
    peer: Peer | None = None
    runs: dict[str, StarterRun] = attrs.Factory(dict)
    renew_at: float = math.inf
    # Reports that no slot is waiting for, and when they go at the latest.
    gathered: list[Message] = attrs.Factory(list)
    send_at: float = math.inf


@attrs.define
class StarterRun:
    start: StartRun
    controller: Controller
    lease_ends_at: float
    kill_at: float = math.inf
    is_killed: bool = False
    is_hold_or_removal: bool = False
    is_forgotten: bool = False
    verdict: KillReason | None = None
    usage: RunUsage = attrs.Factory(RunUsage)
    update_at: float = math.inf
    started: RunStarted | None = None
    update: RunUpdate | None = None
    ended: RunEnded | None = None
    # The ReadOutput and WriteInput requests that are not answered yet.
    reads: set[int] = attrs.Factory(set)
    # The run that waits in line behind it, and until when this one waits, if it does.
    next: StarterRun | None = None
    waits_until: float | None = None

    @property
    def has_long_line(self) -> bool:
        run: StarterRun | None = self
        for _ in range(_LONG_LINE):
            run = run and run.next
        return run is not None
