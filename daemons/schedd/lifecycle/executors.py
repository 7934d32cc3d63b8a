"""The executors of our runs, which are the startds and our own starter, and the runs that each has."""

from __future__ import annotations

import math
from collections import Counter

from pybatchd.common.job.codes import Universe
from pybatchd.common.job.run_state import BEING_STOPPED, RunEvent, RunState
from pybatchd.common.protocol.messages.runs import FreezeRun, StopRun
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.run import Run

# A starter must have killed a run before we start its job again, so our lease lasts longer than its own.
_LEASE_FACTOR = 1.1
_LEASE_MARGIN_S = 5.0


def executor_name(peer: Peer) -> str:
    return own_starter(peer.dialled) if peer.role is Role.STARTER else peer.name.lstrip("(")


def own_starter(daemon: str) -> str:
    """Return the executor name of one of our own starters. The brackets keep any startd from having it."""
    return f"({daemon})"


class Executors:
    """Indexes the runs by name and executor, and tracks their leases and concurrency limits."""

    def __init__(self, context: StepContext, table: JobTable, transaction: Transaction) -> None:
        self._context = context
        self._transaction = transaction
        # The connection that speaks for each executor.
        self.peers: dict[str, Peer] = {}
        # Each executor's open connections, oldest first.
        self._connections: dict[str, list[Peer]] = {}
        self.jobs_by_run: dict[str, Job] = {}
        self.running: Counter[Universe] = Counter()
        self.limits_in_use: dict[str, float] = {}
        self._runs_by_executor: dict[str, dict[str, Job]] = {}
        self._lease_ends: dict[str, float] = {}
        for job in table:
            if isinstance(job, Job) and job.run:
                # After a restart each lease gets a full term, because we do not know when it was renewed.
                self._index(job, job.run)

    def attach(self, job: Job, run: Run) -> None:
        self._transaction.add_run(job, run)
        self._index(job, run)

    def _index(self, job: Job, run: Run) -> None:
        self.jobs_by_run[run.name] = job
        self._runs_by_executor.setdefault(run.executor, {})[run.name] = job
        self.running[job.universe] += 1
        self._count_limits(run, 1)
        self.renew(run)

    def detach(self, job: Job, run: Run) -> None:
        self._transaction.advance_run(job, run, RunEvent.ENDS)
        del self.jobs_by_run[run.name], self._runs_by_executor[run.executor][run.name]
        del self._lease_ends[run.name]
        self.running[job.universe] -= 1
        self._count_limits(run, -1)

    def runs_of(self, executor: str) -> dict[str, Job]:
        return self._runs_by_executor.get(executor, {})

    def renew(self, run: Run) -> None:
        self._lease_ends[run.name] = self._context.now.steady + run.lease_s * _LEASE_FACTOR + _LEASE_MARGIN_S

    def expired(self) -> list[Job]:
        """Return the jobs whose runs' leases have run out."""
        now = self._context.now.steady
        return [self.jobs_by_run[run] for run, ends_at in self._lease_ends.items() if ends_at <= now]

    def connected(self, peer: Peer) -> None:
        self._connections.setdefault(executor_name(peer), []).append(peer)

    def is_superseded(self, peer: Peer) -> bool:
        """Whether a later connection of the same executor was adopted before this one's greeting arrived."""
        return peer not in self._connections.get(executor_name(peer), ())

    def adopt(self, peer: Peer) -> None:
        """Let this connection speak for its executor, and close the older ones."""
        connections = self._connections[executor_name(peer)]
        while connections[0] is not peer:
            self._context.effects.append(Close(connections.pop(0)))
        self.peers[executor_name(peer)] = peer

    def is_current(self, peer: Peer) -> bool:
        return self.peers.get(executor_name(peer)) is peer

    def disconnected(self, peer: Peer) -> None:
        name = executor_name(peer)
        if self.is_current(peer):
            del self.peers[name]
        if others := [each for each in self._connections.pop(name, ()) if each is not peer]:
            self._connections[name] = others

    def tell(self, run: Run, message: Message) -> None:
        """Send a message to the run's executor. It is lost if the executor is not connected."""
        if peer := self.peers.get(run.executor):
            self._context.send(peer, message)

    def send_orders(self, run: Run) -> None:
        """Send the run's standing order to stop, freeze or thaw. It is repeated after a reconnection."""
        if run.stop:
            self.tell(run, StopRun(run.name, run.stop.cause, run.stop.grace_s, run.stop.reason))
        elif run.is_frozen_by_user is not None:
            self.tell(run, FreezeRun(run.name, run.is_frozen_by_user))

    def _count_limits(self, run: Run, sign: int) -> None:
        for name, amount in run.limits.items():
            self.limits_in_use[name] = round(self.limits_in_use.get(name, 0.0) + sign * amount, 9)
            if not self.limits_in_use[name]:
                del self.limits_in_use[name]

    def validate(self, entries: list[QueueEntry]) -> None:
        runs = {job: job.run for job in entries if isinstance(job, Job) and job.run}
        assert self.jobs_by_run == {run.name: job for job, run in runs.items()}, "the index of runs is wrong"
        assert self._lease_ends.keys() == self.jobs_by_run.keys(), "the leases and the runs differ"
        indexed = {
            (name, run): job for name, its in self._runs_by_executor.items() for run, job in its.items()
        }
        assert indexed == {(run.executor, run.name): job for job, run in runs.items()}, (
            "an executor's runs differ"
        )
        assert self.running == Counter(job.universe for job in runs), "the runs of a universe are miscounted"
        for name in {name for run in runs.values() for name in run.limits} | self.limits_in_use.keys():
            held = sum(run.limits.get(name, 0) for run in runs.values())
            assert math.isclose(self.limits_in_use.get(name, 0), held, abs_tol=1e-6), f"{name} is miscounted"
        assert all(peer in self._connections[name] for name, peer in self.peers.items()), "a peer is closed"
        assert all(job.run for job in entries if job.is_running), "a running job has no run"
        for job, run in runs.items():
            problem = f"job {job.id} is {job.status.name}, and its run is {run.state}"
            assert run.state not in (RunState.KILLING, RunState.ENDED), problem
            assert (run.state in BEING_STOPPED) == (run.stop is not None), problem
            if run.state is RunState.ASSIGNED:
                assert job.status is IDLE, problem
            elif run.state not in BEING_STOPPED:
                assert job.is_running or job.needs_cleanup, problem
