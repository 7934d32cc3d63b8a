"""The allocator's decisions. It does no I/O, and the time is an argument.

Its state is an AllocatorState, which lists the workers that Slurm may have. A worker normally goes through
the stages submitting, queued, starting, joined and leaving, and is dropped when Slurm's job has ended.

Invariants:
- There are at most `max_workers` workers, counting those that are leaving, and their names are never reused.
- The state is saved before any decision is carried out, so a worker is on record before Slurm has it.

Each poll calls `on_listing` if Slurm was asked, then `on_slots`, then `on_demand`. So the workers that have
ended are dropped, and a worker's size is known, before it decides how many to submit. After a failure it
backs off, and then submits one worker at a time until one joins.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.classad import ClassAd
from pybatchd.overflow.demand import Demand, shape_of, slot_from
from pybatchd.overflow.records import AllocationSpec, AllocatorState, Worker, WorkerStage

# A worker's size is learned anew after this long, since the next node may be of another kind.
SHAPE_LIFETIME_S = 3600
AVOID_NODE_S = 3600
# A worker that takes none of the jobs that fit it for this long is broken, or cannot reach their schedd.
UNUSED_PATIENCE_S = 90
_LISTING_PATIENCE_S = 60
_MAX_BAD_NODES = 50
# The longest pause after failures, as a multiple of OVERFLOW_BACKOFF.
_MAX_BACKOFF_FACTOR = 64
_MAX_ERROR = 1000
_UNJOINED = (WorkerStage.SUBMITTING, WorkerStage.QUEUED, WorkerStage.STARTING)


class Phase(Enum):
    """The state of a job in Slurm, reduced to what the allocator distinguishes."""

    WAITING = auto()
    RUNNING = auto()
    ENDING = auto()
    ENDED = auto()
    FAILED = auto()


class SlurmJob(NamedTuple):
    id: str
    name: str
    phase: Phase
    node: str = ""
    detail: str = ""


class Cancel(NamedTuple):
    """A decision to cancel a worker's job in Slurm."""

    name: str
    # This spares a worker that has started since the last listing.
    only_if_queued: bool = False


class Departure(NamedTuple):
    """A worker whose Slurm job has ended. Its output is to be fetched, since it may explain the failure."""

    name: str
    failure: str


class Allocator:
    """Decides when to submit workers and when to cancel them."""

    def __init__(self, spec: AllocationSpec, state: AllocatorState) -> None:
        self.spec = spec
        self.state = state
        self._surplus_since: float | None = None
        self._listed: set[str] = set()
        self._unused_since: dict[str, float] = {}

    def validate(self) -> None:
        """Raise AssertionError if an invariant is broken."""
        names = [worker.name for worker in self.state.workers]
        assert len(set(names)) == len(names) <= min(self.spec.max_workers, self.state.submitted), names
        assert len(self.state.bad_nodes) <= _MAX_BAD_NODES

    def guests(self) -> dict[str, str]:
        """Return the workers that the pool should admit or keep, with the token hash of those yet to join."""
        staying = [each for each in self.state.workers if each.stage is not WorkerStage.LEAVING]
        return {each.name: each.secret_hash if each.stage in _UNJOINED else "" for each in staying}

    def shape(self) -> ClassAd | None:
        """Return the slot of an empty worker, or None while no worker's size is known."""
        return slot_from(self.state.shape) if self.state.shape else None

    def on_joined(self, names: list[str], now: float) -> None:
        for worker in self._in(*_UNJOINED):
            if worker.name in names:
                worker.stage, worker.since, worker.is_unwanted = WorkerStage.JOINED, now, False
                self.state.failures, self.state.paused_until = 0, 0.0

    def on_slots(self, slots: list[ClassAd], now: float) -> None:
        """Learn a worker's size from the largest of the partitionable slots of those in the pool."""

        def size(slot: ClassAd) -> list[int]:
            return [slot.integer(f"TotalSlot{name}") for name in ("GPUs", "Cpus", "Memory")]

        self._listed = {slot.string("Machine") for slot in slots}
        largest, known = max(slots, key=size, default=None), self.shape()
        is_old = now > self.state.shape_seen_at + SHAPE_LIFETIME_S / 2
        if largest is not None and (known is None or is_old or size(largest) > size(known)):
            self.state.shape, self.state.shape_seen_at = shape_of(largest), now
        elif not self.state.workers and now >= self.state.shape_seen_at + SHAPE_LIFETIME_S:
            self.state.shape = {}

    def on_listing(self, jobs: list[SlurmJob], now: float) -> tuple[list[Cancel], list[Departure]]:
        """Update the workers from all of the borrowing's jobs in Slurm, which was asked at `now`."""
        by_name = {job.name: job for job in jobs}
        departures = []
        for worker in list(self.state.workers):
            job = by_name.get(worker.name)
            if job:
                worker.slurm_id, worker.node, worker.detail = job.id, job.node or worker.node, job.detail
            if job and job.phase not in (Phase.ENDED, Phase.FAILED):
                self._follow(worker, job.phase, now)
            elif job or not self._may_yet_appear(worker, now):
                departures.append(self._drop_ended(worker, job, now))
        # A job that is not on record reached Slurm after its submission was given up, and is cancelled.
        staying = self.guests()
        alive = [job for job in jobs if job.phase in (Phase.WAITING, Phase.RUNNING)]
        return [Cancel(job.name) for job in alive if job.name not in staying], departures

    def on_demand(self, demand: Demand, now: float) -> tuple[int, list[Cancel]]:
        """Return how many workers to submit, and which queued ones to cancel."""
        self._give_up_unused(demand.unused, now)
        state, coming = self.state, self._coming(now)
        short = demand.workers - len(coming)
        free_places = self.spec.max_workers - len(state.workers)
        is_trial = state.failures > 0 or not state.shape
        count = 0
        if not demand.workers:
            state.reason = demand.reason
        elif free_places <= 0:
            state.reason = f"it has its limit of {self.spec.max_workers}"
        elif now < state.paused_until:
            state.reason = f"it is backing off after {state.failures} failure{'s' * (state.failures != 1)}"
        elif is_trial and coming:
            state.reason = "it waits for one to join first"
        elif short <= 0:
            state.reason = "those on their way are enough"
        else:
            count, state.reason = 1 if is_trial else min(short, free_places), "those on their way are enough"
        return count, self._drop_surplus(-short, now)

    def add_worker(self, secret_hash: str, now: float) -> Worker:
        self.state.submitted += 1
        worker = Worker(f"{self.spec.party}-{self.state.submitted}", secret_hash, WorkerStage.SUBMITTING, now)
        self.state.workers.append(worker)
        return worker

    def on_submitted(self, worker: Worker, slurm_id: str, now: float) -> None:
        worker.stage, worker.since, worker.slurm_id = WorkerStage.QUEUED, now, slurm_id

    def on_not_submitted(self, worker: Worker, error: str, is_certain: bool, now: float) -> None:
        """Note a failed sbatch. If Slurm may have the job after all, the worker stays until a listing."""
        worker.since = now
        if is_certain:
            self.state.workers.remove(worker)
        self._back_off(now)
        self.note_error(error, now)

    def nodes_to_avoid(self, now: float) -> list[str]:
        return [node for node, until in self.state.bad_nodes.items() if now < until]

    def begin_removal(self) -> None:
        """Mark every worker as leaving. The next listings cancel them, and drop each once it has ended."""
        self.state.reason = "it is being removed"
        for worker in self._in(WorkerStage.QUEUED, WorkerStage.STARTING, WorkerStage.JOINED):
            worker.stage, worker.is_unwanted = WorkerStage.LEAVING, True

    def note_error(self, error: str, now: float) -> None:
        self.state.error, self.state.error_at = error[:_MAX_ERROR], now

    def _in(self, *stages: WorkerStage) -> list[Worker]:
        return [worker for worker in self.state.workers if worker.stage in stages]

    def _coming(self, now: float) -> list[Worker]:
        """Return the workers that offer no slot yet, including those that have only just joined."""
        new = [each for each in self._in(WorkerStage.JOINED) if now < each.since + _LISTING_PATIENCE_S]
        return self._in(*_UNJOINED) + [each for each in new if each.name not in self._listed]

    def _may_yet_appear(self, worker: Worker, now: float) -> bool:
        """Whether the worker's sbatch, whose answer was lost, may still be running."""
        return (
            worker.stage is WorkerStage.SUBMITTING and now < worker.since + self.spec.pace.command_timeout_s
        )

    def _follow(self, worker: Worker, phase: Phase, now: float) -> None:
        """Update a worker's stage. One that ends before joining keeps its stage until Slurm's final state."""
        stage, patience_s = worker.stage, self.spec.pace.join_timeout_s
        if stage is WorkerStage.JOINED and phase is not Phase.RUNNING:
            # This includes a worker that Slurm has requeued, since its token is spent.
            stage = WorkerStage.LEAVING
        elif stage in _UNJOINED and phase is Phase.WAITING:
            stage = WorkerStage.QUEUED
        elif stage in _UNJOINED and phase is Phase.RUNNING:
            stage, worker.is_unwanted = WorkerStage.STARTING, False
        if stage is not worker.stage:
            worker.stage, worker.since = stage, now
        elif stage is WorkerStage.STARTING and now >= worker.since + patience_s:
            self._give_up(worker, f"did not join within {patience_s:g} s", now)

    def _drop_ended(self, worker: Worker, job: SlurmJob | None, now: float) -> Departure:
        self.state.workers.remove(worker)
        never_joined = worker.stage in _UNJOINED
        has_failed = never_joined or (job is not None and job.phase is Phase.FAILED)
        if worker.is_unwanted or not has_failed or not worker.slurm_id:
            return Departure(worker.name, "")
        self._note_failure(worker, now)
        how = f"ended as {job.detail}" if job else "left Slurm's queue"
        return Departure(worker.name, f"{_title(worker)} {how}{' before it joined' * never_joined}")

    def _give_up_unused(self, names: frozenset[str], now: float) -> None:
        self._unused_since = {name: self._unused_since.get(name, now) for name in names}
        for worker in self._in(WorkerStage.JOINED):
            if now >= self._unused_since.get(worker.name, now) + UNUSED_PATIENCE_S:
                self._give_up(worker, "took none of the jobs that fit it (see pyq -why)", now)

    def _give_up(self, worker: Worker, fault: str, now: float) -> None:
        """Treat the worker as failed. The next listing cancels it."""
        worker.stage, worker.since, worker.is_unwanted = WorkerStage.LEAVING, now, True
        self._note_failure(worker, now)
        self.note_error(f"{_title(worker)} {fault}", now)

    def _note_failure(self, worker: Worker, now: float) -> None:
        self._back_off(now)
        if worker.node:
            nodes = [*self.state.bad_nodes.items(), (worker.node, now + AVOID_NODE_S)]
            self.state.bad_nodes = {node: until for node, until in nodes[-_MAX_BAD_NODES:] if now < until}

    def _back_off(self, now: float) -> None:
        """Pause submissions. Failures during a pause do not lengthen it, so simultaneous ones count once."""
        if now >= self.state.paused_until:
            first_s = self.spec.pace.backoff_s
            pause_s = backoff_s(self.state.failures, first_s, _MAX_BACKOFF_FACTOR * first_s)
            self.state.failures, self.state.paused_until = self.state.failures + 1, now + pause_s

    def _drop_surplus(self, surplus: int, now: float) -> list[Cancel]:
        """Cancel the youngest queued workers if a surplus lasts.

        A short lull, as between two nodes of a DAG, does not cost a place in Slurm's queue.
        """
        if surplus <= 0:
            self._surplus_since = None
            return []
        if self._surplus_since is None:
            self._surplus_since = now
        if now < self._surplus_since + self.spec.pace.slurm_interval_s:
            return []
        self._surplus_since = None
        youngest = self._in(WorkerStage.QUEUED)[-surplus:]
        for worker in youngest:
            worker.is_unwanted = True
        return [Cancel(worker.name, only_if_queued=True) for worker in youngest]


def _title(worker: Worker) -> str:
    return f"Slurm's job {worker.slurm_id}" + (f" on {worker.node}" if worker.node else "")
