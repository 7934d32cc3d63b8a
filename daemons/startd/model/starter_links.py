"""A startd's starters: the one of a personal pool, or a system pool's one for each owner."""

from __future__ import annotations

import hmac
import math
from collections.abc import Iterable

from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.startd.model.events import Context, KillStarter

# A job can stop its own starter, which must not keep the machine from everyone else.
ROLL_CALL_S = 10.0
_SEAL = "PybatchdSeal"
_SEALED = ("Name", "RemoteScheddName", "RemoteUser")


class Starters:
    """An owner has its starter in its hands, so what one says counts only for that owner's runs."""

    def __init__(self, out: Context, seal_key: bytes) -> None:
        self._out = out
        self._seal_key = seal_key
        self._wanted: frozenset[str] = frozenset()
        # Those that were here before us, and have yet to say what they run.
        self._awaited: set[str] = set() if out.is_system_pool else {self.name_for("")}
        self._roll_call_ends: float | None = None if out.is_system_pool else math.inf

    def name_for(self, user: str) -> str:
        return worker_name("starter", user, self._out.is_system_pool)

    def call_roll(self, names: frozenset[str]) -> None:
        self._awaited = set(names)
        self._roll_call_ends = self._out.now.steady + ROLL_CALL_S
        self._want(names)

    def note_present(self, name: str) -> None:
        self._awaited.discard(name)

    def is_roll_call_over(self) -> bool:
        ends = self._roll_call_ends
        return ends is not None and (not self._awaited or self._out.has_passed(ends))

    def kill_absent(self) -> None:
        """We are about to tell the schedds that their runs are gone, and to offer their slots again."""
        for name in sorted(self._awaited):
            self._out.warn("starter_killed", starter=name, reason="it did not say in time what it runs")
            self._out.effects.append(KillStarter(name))

    def ask_for(self, name: str) -> None:
        self._want(self._wanted | {name})

    def give_up(self, name: str) -> None:
        self._awaited.discard(name)
        self._want(self._wanted - {name})

    def keep_only(self, names: Iterable[str]) -> None:
        self._want(frozenset({*names, *self._awaited}))

    def seal(self, start: StartRun, ticket: ClassAd) -> None:
        """Let a later startd see that we gave this run to this owner."""
        if self._out.is_system_pool:
            ticket[_SEAL] = self._seal_of(start, ticket)

    def is_genuine(self, name: str, start: StartRun, ticket: ClassAd) -> bool:
        if not self._out.is_system_pool:
            return True
        return name == self.name_for(start.user) and ticket.string(_SEAL) == self._seal_of(start, ticket)

    def _seal_of(self, start: StartRun, ticket: ClassAd) -> str:
        facts = [start.run, start.claim, start.user, float(start.lease_s), *map(ticket.string, _SEALED)]
        return hmac.digest(self._seal_key, ascii(facts).encode("ascii"), "sha256").hex()

    def _want(self, names: frozenset[str]) -> None:
        if self._out.is_system_pool and names != self._wanted:
            for name in self._wanted - names:
                self._out.starters.pop(name, None)
            self._wanted = names
            self._out.effects.append(WantWorkers(names))
