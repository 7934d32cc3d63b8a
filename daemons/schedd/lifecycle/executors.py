"""Who executes our runs: the startds and our own starter, and the runs that each one has."""

from __future__ import annotations

from collections import Counter

from pybatchd.common.job.codes import Universe
from pybatchd.common.protocol.messages.runs import FreezeRun, StopRun
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.model.job import Job, Run
from pybatchd.daemons.schedd.model.job_table import Queue

# The starter must have killed a run before we start the job again, so we wait longer than it does.
_LEASE_FACTOR = 1.1
_LEASE_MARGIN_S = 5.0


def executor_name(peer: Peer) -> str:
    return own_starter(peer.dialled) if peer.role is Role.STARTER else peer.name.lstrip("(")


def own_starter(daemon: str) -> str:
    """In brackets, so that no startd can go by the same name."""
    return f"({daemon})"


class Executors:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.peers: dict[str, Peer] = {}
        # Each executor's open connections, oldest first.
        self._connections: dict[str, list[Peer]] = {}
        self.jobs_by_run: dict[str, Job] = {}
        self.running: Counter[Universe] = Counter()
        self.limits_in_use: dict[str, float] = {}
        self._runs_by_executor: dict[str, dict[str, Job]] = {}
        self._lease_ends: dict[str, float] = {}
        for job in queue:
            if job.run:
                # After a restart a lease gets a full term: we do not know when it was last renewed.
                self.attach(job, job.run)

    def attach(self, job: Job, run: Run) -> None:
        job.run = run
        self.jobs_by_run[run.name] = job
        self._runs_by_executor.setdefault(run.executor, {})[run.name] = job
        self.running[job.universe] += 1
        self._count_limits(run, 1)
        self.renew(run)

    def detach(self, job: Job, run: Run) -> None:
        job.run = None
        job.version += 1
        del self.jobs_by_run[run.name], self._runs_by_executor[run.executor][run.name]
        del self._lease_ends[run.name]
        self.running[job.universe] -= 1
        self._count_limits(run, -1)

    def runs_of(self, executor: str) -> dict[str, Job]:
        return self._runs_by_executor.get(executor, {})

    def renew(self, run: Run) -> None:
        self._lease_ends[run.name] = self._queue.now.steady + run.lease_s * _LEASE_FACTOR + _LEASE_MARGIN_S

    def expired(self) -> list[Job]:
        now = self._queue.now.steady
        return [self.jobs_by_run[run] for run, ends_at in self._lease_ends.items() if ends_at <= now]

    def connected(self, peer: Peer) -> None:
        self._connections.setdefault(executor_name(peer), []).append(peer)

    def is_superseded(self, peer: Peer) -> bool:
        """A greeting may be so long on its way that one on a later connection overtakes it."""
        return peer not in self._connections.get(executor_name(peer), ())

    def adopt(self, peer: Peer) -> None:
        """From now on only this connection, or a later one, speaks for its executor."""
        connections = self._connections[executor_name(peer)]
        while connections[0] is not peer:
            self._queue.effects.append(Close(connections.pop(0)))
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
        """Lost if the executor is away. It gets `repeat_orders` when it is back."""
        if peer := self.peers.get(run.executor):
            self._queue.send(peer, message)

    def repeat_orders(self, run: Run) -> None:
        if run.stop:
            self.tell(run, StopRun(run.name, run.stop.cause, run.stop.grace_s, run.stop.reason))
        elif run.is_frozen_by_user is not None:
            self.tell(run, FreezeRun(run.name, run.is_frozen_by_user))

    def _count_limits(self, run: Run, sign: int) -> None:
        for name, amount in run.limits.items():
            self.limits_in_use[name] = round(self.limits_in_use.get(name, 0.0) + sign * amount, 9)
            if not self.limits_in_use[name]:
                del self.limits_in_use[name]
