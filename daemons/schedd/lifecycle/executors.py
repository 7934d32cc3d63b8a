"""The executors of our runs, which are the startds and our own starter, and the runs that each has."""

from __future__ import annotations

import math
from collections import Counter

import attrs

from pybatchd.common.job.codes import Universe
from pybatchd.common.job.contact import CONTACT_ATTRIBUTES, LOST_AT
from pybatchd.common.job.run_state import BEING_STOPPED, WAITING_FOR_SLOT, RunEvent, RunState
from pybatchd.common.protocol.messages.runs import FreezeRun, RecallBundle, RunEnded, StopRun
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.lifecycle.leases import with_margin
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.run import Bundle, Node, Run


def executor_name(peer: Peer) -> str:
    return own_starter(peer.dialled) if peer.role is Role.STARTER else peer.name.lstrip("(")


def own_starter(daemon: str) -> str:
    """Return the executor name of one of our own starters. The brackets keep any startd from having it."""
    return f"({daemon})"


@attrs.define(eq=False)
class LiveBundle:
    """A bundle that still has runs."""

    bundle: Bundle
    universe: Universe
    # The jobs of its runs that have not ended, by run name.
    jobs: dict[str, Job] = attrs.Factory(dict)
    lease_ends_at: float = 0.0
    is_recalled: bool = False

    @property
    def has_waiting_runs(self) -> bool:
        return any(job.run and job.run.state in WAITING_FOR_SLOT for job in self.jobs.values())


class Executors:
    """Indexes the runs and their bundles, and tracks the bundles' leases and concurrency limits."""

    def __init__(self, context: StepContext, table: JobTable, transaction: Transaction) -> None:
        self._context = context
        self.table = table
        self._transaction = transaction
        # The connection that speaks for each executor.
        self.peers: dict[str, Peer] = {}
        # Each executor's open connections, oldest first.
        self._connections: dict[str, list[Peer]] = {}
        self.jobs_by_run: dict[str, Job] = {}
        # Each executor's live bundles by name.
        self._by_executor: dict[str, dict[str, LiveBundle]] = {}
        self.bundles: dict[str, LiveBundle] = {}
        # How many bundles each universe has. One of local or scheduler jobs has one run.
        self.running: Counter[Universe] = Counter()
        self.limits_in_use: dict[str, float] = {}
        # How many live bundles each claim has, for the claims that hold limits.
        self._limit_holders: Counter[tuple[str, str]] = Counter()
        # The runs to give up before their leases end, by name, each with the reason.
        self.to_give_up: dict[str, str] = {}
        for job in table:
            if isinstance(job, Job) and job.run:
                # After a restart each lease gets a full term, because we do not know when it was renewed.
                self._index(job, job.run)

    def attach(self, job: Job, run: Run) -> None:
        if run.bundle.name not in self.bundles:
            self._transaction.changes.new_bundles.append(run.bundle)
        self._transaction.add_run(job, run)
        self._index(job, run)

    def _index(self, job: Job, run: Run) -> None:
        for part in run.parts:
            bundle = part.bundle
            live = self.bundles.get(bundle.name)
            if live is None:
                live = self.bundles[bundle.name] = LiveBundle(bundle, job.universe)
                self._by_executor.setdefault(bundle.executor, {})[bundle.name] = live
                self.running[live.universe] += 1
                self._count_limits(bundle, 1)
                self.renew(live)
            self.jobs_by_run[part.name] = live.jobs[part.name] = job

    def detach(self, job: Job, run: Run) -> None:
        self._transaction.advance_run(job, run, RunEvent.ENDS)
        for part in run.parts:
            self._unindex_part(part)
        for name in CONTACT_ATTRIBUTES if LOST_AT in job.ad.stored else ():
            self._transaction.edit(job).pop(name)
        if run.bundle.name not in self.bundles:
            self._transaction.changes.ended_bundles.append(run.bundle.name)

    def detach_node(self, job: Job, node: Node, result: RunEnded) -> None:
        """Record a node's result, and free its slot and limits. Its run goes on."""
        self._transaction.edit(job)
        node.result = result
        self._unindex_part(node)

    def _unindex_part(self, run: Run | Node) -> None:
        bundle = run.bundle
        live = self.bundles[bundle.name]
        del self.jobs_by_run[run.name], live.jobs[run.name]
        if not live.jobs:
            del self.bundles[bundle.name], self._by_executor[bundle.executor][bundle.name]
            self.running[live.universe] -= 1
            self._count_limits(bundle, -1)

    def bundles_of(self, executor: str) -> dict[str, LiveBundle]:
        return self._by_executor.get(executor, {})

    def renew(self, live: LiveBundle) -> None:
        live.lease_ends_at = self._context.now.steady + with_margin(live.bundle.lease_s)

    def give_up(self, job: Job, reason: str) -> None:
        """Have the job's run ended as lost, in this step or the next."""
        self.to_give_up.update({part.name: reason for part in job.run.parts} if job.run else {})
        self._context.wake_by(self._context.now.steady)

    def expired(self) -> list[LiveBundle]:
        return [live for live in self.bundles.values() if live.lease_ends_at <= self._context.now.steady]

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

    def tell(self, bundle: Bundle, message: Message) -> None:
        """Send a message to the bundle's executor. It is lost if the executor is not connected."""
        if peer := self.peers.get(bundle.executor):
            self._context.send(peer, message)

    def recall(self, bundle: Bundle) -> None:
        """Ask for the bundle's waiting runs back. The one that has the slot is announced."""
        live = self.bundles[bundle.name]
        if not live.is_recalled:
            live.is_recalled = True
            self.tell(bundle, RecallBundle(bundle.name))

    def send_orders(self, run: Run, only: str = "") -> None:
        """Send the run's standing order to stop, freeze or thaw. It is repeated after a reconnection.

        All nodes of a parallel job get it, unless `only` names one.
        """
        for part in [run.part(only)] if only else run.parts:
            if run.state is RunState.RECALLING:
                self.recall(part.bundle)
            elif run.stop:
                self.tell(part.bundle, StopRun(part.name, run.stop.cause, run.stop.grace_s, run.stop.reason))
            elif (frozen := run.freeze_order(part)) is not None:
                self.tell(part.bundle, FreezeRun(part.name, frozen))

    def _count_limits(self, bundle: Bundle, sign: int) -> None:
        """Count a claim's limits in with its first live bundle, and out with its last."""
        if not bundle.limits:
            return
        holder = _limit_holder(bundle)
        self._limit_holders[holder] += sign
        if self._limit_holders[holder] != max(sign, 0):
            return
        if sign < 0:
            del self._limit_holders[holder]
        for name, amount in bundle.limits.items():
            self.limits_in_use[name] = round(self.limits_in_use.get(name, 0.0) + sign * amount, 9)
            if not self.limits_in_use[name]:
                del self.limits_in_use[name]

    def validate(self, entries: list[QueueEntry]) -> None:
        runs = {job: job.run for job in entries if isinstance(job, Job) and job.run}
        assert all(run.parts for run in runs.values()), "a run has outlived its nodes"
        parts = [(job, part) for job, run in runs.items() for part in run.parts]
        assert self.jobs_by_run == {part.name: job for job, part in parts}, "the index of runs is wrong"
        bundled = {(name, run): job for name, live in self.bundles.items() for run, job in live.jobs.items()}
        assert bundled == {(part.bundle.name, part.name): job for job, part in parts}, "a bundle is wrong"
        assert all(live.jobs for live in self.bundles.values()), "an empty bundle is kept"
        indexed = {(executor, name) for executor, its in self._by_executor.items() for name in its}
        assert indexed == {(part.bundle.executor, part.bundle.name) for _, part in parts}, (
            "an executor is wrong"
        )
        assert self.running == Counter(live.universe for live in self.bundles.values()), (
            "a universe is miscounted"
        )
        holders = {_limit_holder(part.bundle): part.bundle.limits for _, part in parts}
        for name in self.limits_in_use.keys() | {name for limits in holders.values() for name in limits}:
            held = sum(limits.get(name, 0) for limits in holders.values())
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


def _limit_holder(bundle: Bundle) -> tuple[str, str]:
    return bundle.executor, bundle.claim or bundle.name
