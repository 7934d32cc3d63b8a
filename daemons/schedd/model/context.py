"""What every part of the schedd needs during a step: the time, the settings and a place for effects."""

from __future__ import annotations

import math
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

import attrs

from pybatchd.common.classad.eval_budget import EvalBudget, EvalBudgets
from pybatchd.common.pool.restoration import Restoration
from pybatchd.common.pool.statistics import Statistics
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Log, Now, Peer, Send, WantWorkers
from pybatchd.daemons.schedd.model.job import QueueEntry
from pybatchd.daemons.schedd.settings import Settings

# A long task handles at most this many jobs in one step, so that other work gets its turn.
SLICE = 2000

Effect = Send | Close | Log | WantWorkers


class ScheddIdentity(NamedTuple):
    """Who this schedd is, and the few questions that its core may ask about its host."""

    name: str
    address: str
    # It differs for each core that this queue ever had.
    incarnation: str
    account: str
    is_system_pool: bool
    # Transfer tickets are derived from this secret.
    secret: bytes
    # Returns a job's spool folder, given its User and id.
    spool_of: Callable[[str, str], object]
    # Returns why this host runs nothing for that User, or "" if it does.
    refuse_owner: Callable[[str], str] = lambda user: ""
    # Returns the names of a system pool's starters that are running now.
    find_starters: Callable[[], list[str]] = list
    restoration: Restoration = Restoration()
    # On a workstation, the central host's name. Jobs cannot open their owner's files there.
    central_name: str = ""


@attrs.define
class StepContext:
    """The inputs of the current step, and its outputs other than the transaction."""

    identity: ScheddIdentity
    settings: Settings
    now: Now
    # The pool is stopping, so no job may start.
    is_winding_down: bool = False
    # The shell performs them once the step's changes are committed.
    effects: list[Effect] = attrs.Factory(list)
    wake_at: float = math.inf
    statistics: Statistics = attrs.Factory(Statistics)
    current_job: QueueEntry | None = None
    _eval_budgets: EvalBudgets = attrs.Factory(EvalBudgets)

    def work_on(self, job: QueueEntry | None) -> None:
        """Make this the current job: its owner pays for evaluations, and it is set aside if we fail."""
        if job is None:
            EvalBudget.in_force = None
        elif self.current_job is None or job.cluster is not self.current_job.cluster:
            EvalBudget.in_force = self.eval_budget_of(job.user)
        self.current_job = job

    def eval_budget_of(self, user: str) -> EvalBudget:
        return self._eval_budgets.of(user, self.now.steady)

    def worker_of(self, kind: str, job: QueueEntry) -> str:
        """Return the name of the "shadow" or "starter" that serves the job's owner on this host."""
        return worker_name(kind, job.user, self.identity.is_system_pool)

    def ticket_for(self, run: str) -> str:
        """Return the secret that opens this run's files at the shadow."""
        return blake2b(run.encode(errors="replace"), key=self.identity.secret, digest_size=16).hexdigest()

    def send(self, peer: Peer, message: Message) -> None:
        self.effects.append(Send(peer, message))

    def log(self, event: str, job: QueueEntry, **fields: object) -> None:
        self.effects.append(Log(event, {"job": str(job.id), **fields}))

    def warn(self, event: str, **fields: object) -> None:
        self.effects.append(Log(event, fields, is_warning=True))

    def wake_by(self, steady: float) -> None:
        """Ask for another step at this time or sooner. The next step forgets the request."""
        self.wake_at = min(self.wake_at, steady)
