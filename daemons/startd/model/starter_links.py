"""Tracks the startd's starters. A personal pool has one, and a system pool one for each job owner."""

from __future__ import annotations

import hmac
import math
from collections.abc import Iterable

from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.runs import StartBundle
from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.startd.model.events import Context, KillStarter

# A new startd waits only this long for the starters, because a job can freeze its own starter.
RECONNECT_WAIT_S = 10.0
_SIGNATURE = "PybatchdSignature"
_SIGNED_ATTRIBUTES = ("Name", "RemoteScheddName", "RemoteUser")


class StarterLinks:
    """Asks for starters, waits for them after a restart, and signs the runs that they get.

    In a system pool a job's owner controls the starter, so its reports count only for that owner's runs.
    """

    def __init__(self, context: Context, signing_key: bytes) -> None:
        self._context = context
        self._signing_key = signing_key
        self._wanted: frozenset[str] = frozenset()
        # The starters that an earlier startd used, and that have not yet listed their runs.
        self._awaited: set[str] = set() if context.is_system_pool else {self.name_for("")}
        self._reconnect_deadline: float | None = None if context.is_system_pool else math.inf
        self._has_killed = False

    def name_for(self, user: str) -> str:
        return worker_name("starter", user, self._context.is_system_pool)

    def await_reconnection(self, names: frozenset[str]) -> None:
        self._awaited = set(names)
        self._reconnect_deadline = self._context.now.steady + RECONNECT_WAIT_S
        self._want(names)

    def note_reconnected(self, name: str) -> None:
        self._awaited.discard(name)

    def finish_reconnection(self) -> bool:
        """Return whether the wait for the starters is over. Kill those that stay silent for too long.

        Their slots are about to be offered to other jobs. The successor of a killed starter is awaited too,
        but only once, because it reads from the journal which runs had started.
        """
        deadline, context = self._reconnect_deadline, self._context
        if deadline is None or (self._awaited and not context.is_due_else_set_timer(deadline)):
            return False
        for name in sorted(self._awaited):
            context.warn("starter_killed", starter=name, reason="it did not list its runs in time")
            context.effects.append(KillStarter(name))
        if self._has_killed or not self._awaited:
            return True
        self._has_killed, self._reconnect_deadline = True, context.now.steady + RECONNECT_WAIT_S
        context.set_timer(self._reconnect_deadline)
        return False

    def ask_for(self, name: str) -> None:
        self._want(self._wanted | {name})

    def give_up(self, name: str) -> None:
        self._awaited.discard(name)
        self._want(self._wanted - {name})

    def keep_only(self, names: Iterable[str]) -> None:
        self._want(frozenset({*names, *self._awaited}))

    def sign(self, start: StartBundle, snapshot: ClassAd) -> None:
        """Sign the snapshot, so that a later startd can verify that this owner was given these runs."""
        if self._context.is_system_pool:
            snapshot[_SIGNATURE] = self._signature_of(start, snapshot)

    def has_valid_signature(self, name: str, start: StartBundle, snapshot: ClassAd) -> bool:
        if not self._context.is_system_pool:
            return True
        signature = self._signature_of(start, snapshot)
        return name == self.name_for(start.user) and snapshot.string(_SIGNATURE) == signature

    def _signature_of(self, start: StartBundle, snapshot: ClassAd) -> str:
        facts = [
            start.bundle,
            [run.run for run in start.runs],
            start.claim,
            start.user,
            float(start.lease_s),
            *map(snapshot.string, _SIGNED_ATTRIBUTES),
        ]
        return hmac.digest(self._signing_key, ascii(facts).encode("ascii"), "sha256").hex()

    def _want(self, names: frozenset[str]) -> None:
        if self._context.is_system_pool and names != self._wanted:
            for name in self._wanted - names:
                self._context.starters.pop(name, None)
            self._wanted = names
            self._context.effects.append(WantWorkers(names))
