"""The allocator's decisions, without I/O. The state is saved before any of them is carried out."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.classad import ClassAd
from pybatchd.overflow.demand import Demand, shape_of, slot_from
from pybatchd.overflow.records import AllocationSpec, AllocatorState, Worker, WorkerStage

# A worker's size is found out anew after this long, since the next node may be another kind.
SHAPE_LIFETIME_S = 3600
NODE_REST_S = 3600
# A worker that takes none of the jobs that fit it for this long is broken, or cannot reach their schedd.
UNUSED_PATIENCE_S = 90
_LISTING_PATIENCE_S = 60
_MAX_BAD_NODES = 50
# The longest pause after failures, as a multiple of OVERFLOW_BACKOFF.
_MAX_BACKOFF_FACTOR = 64
_MAX_ERROR = 1000
_UNJOINED = (WorkerStage.SUBMITTING, WorkerStage.QUEUED, WorkerStage.STARTING)


class Phase(Enum):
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
    name: str
    # Spares a worker that has started since we looked.
    only_if_queued: bool = False


class Departure(NamedTuple):
    """A worker's job has ended. What it printed is to be fetched, and explains a failure."""

    name: str
    failure: str


class Allocator:
    def __init__(self, terms: AllocationSpec, state: AllocatorState) -> None:
        self.terms = terms
        self.state = state
        self._surplus_since: float | None = None
        self._listed: set[str] = set()
        self._unused_since: dict[str, float] = {}

    def guests(self) -> dict[str, str]:
        """Whom the pool is to let in or keep."""
        staying = [each for each in self.state.workers if each.stage is not WorkerStage.LEAVING]
        return {each.name: each.secret_hash if each.stage in _UNJOINED else "" for each in staying}

    def shape(self) -> ClassAd | None:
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
        """`jobs` are all that Slurm has under the borrowing's names, and `now` is when it was asked."""
        by_name = {job.name: job for job in jobs}
        departures = []
        for worker in list(self.state.workers):
            job = by_name.get(worker.name)
            if job:
                worker.slurm_id, worker.node, worker.detail = job.id, job.node or worker.node, job.detail
            if job and job.phase not in (Phase.ENDED, Phase.FAILED):
                self._follow(worker, job.phase, now)
            elif job or not self._may_yet_appear(worker, now):
                departures.append(self._see_off(worker, job, now))
        # A stray is a submission that reached Slurm after we had given it up.
        staying = self.guests()
        alive = [job for job in jobs if job.phase in (Phase.WAITING, Phase.RUNNING)]
        return [Cancel(job.name) for job in alive if job.name not in staying], departures

    def on_demand(self, demand: Demand, now: float) -> tuple[int, list[Cancel]]:
        """How many workers to submit, and which queued ones to drop."""
        self._give_up_unused(demand.unused, now)
        state, coming = self.state, self._coming(now)
        short = demand.workers - len(coming)
        room = self.terms.max_workers - len(state.workers)
        is_trial = state.failures > 0 or not state.shape
        count = 0
        if not demand.workers:
            state.reason = demand.reason
        elif room <= 0:
            state.reason = f"it has its limit of {self.terms.max_workers}"
        elif now < state.paused_until:
            state.reason = f"it is backing off after {state.failures} failure{'s' * (state.failures != 1)}"
        elif is_trial and coming:
            state.reason = "it waits for one to join first"
        elif short <= 0:
            state.reason = "those on their way are enough"
        else:
            count, state.reason = 1 if is_trial else min(short, room), "those on their way are enough"
        return count, self._drop_surplus(-short, now)

    def enrol(self, secret_hash: str, now: float) -> Worker:
        self.state.submitted += 1
        worker = Worker(
            f"{self.terms.party}-{self.state.submitted}", secret_hash, WorkerStage.SUBMITTING, now
        )
        self.state.workers.append(worker)
        return worker

    def on_submitted(self, worker: Worker, slurm_id: str, now: float) -> None:
        worker.stage, worker.since, worker.slurm_id = WorkerStage.QUEUED, now, slurm_id

    def on_not_submitted(self, worker: Worker, error: str, is_certain: bool, now: float) -> None:
        """If Slurm may have the job after all, it keeps its place until a listing settles that."""
        worker.since = now
        if is_certain:
            self.state.workers.remove(worker)
        self._back_off(now)
        self.note_error(error, now)

    def nodes_to_avoid(self, now: float) -> list[str]:
        return [node for node, until in self.state.bad_nodes.items() if now < until]

    def wind_up(self) -> None:
        """The next listings cancel every worker, and drop each once it has ended."""
        self.state.reason = "it is being removed"
        for worker in self._in(WorkerStage.QUEUED, WorkerStage.STARTING, WorkerStage.JOINED):
            worker.stage, worker.is_unwanted = WorkerStage.LEAVING, True

    def note_error(self, error: str, now: float) -> None:
        self.state.error, self.state.error_at = error[:_MAX_ERROR], now

    def _in(self, *stages: WorkerStage) -> list[Worker]:
        return [worker for worker in self.state.workers if worker.stage in stages]

    def _coming(self, now: float) -> list[Worker]:
        """A worker that has just joined has yet to offer its slot."""
        new = [each for each in self._in(WorkerStage.JOINED) if now < each.since + _LISTING_PATIENCE_S]
        return self._in(*_UNJOINED) + [each for each in new if each.name not in self._listed]

    def _may_yet_appear(self, worker: Worker, now: float) -> bool:
        """An sbatch that we lost sight of may still be under way."""
        return (
            worker.stage is WorkerStage.SUBMITTING and now < worker.since + self.terms.pace.command_timeout_s
        )

    def _follow(self, worker: Worker, phase: Phase, now: float) -> None:
        """An unjoined one that is ending stays as it is, to be judged by Slurm's last word."""
        stage, patience_s = worker.stage, self.terms.pace.join_timeout_s
        if stage is WorkerStage.JOINED and phase is not Phase.RUNNING:
            # Also if an administrator has requeued it, since its token is spent.
            stage = WorkerStage.LEAVING
        elif stage in _UNJOINED and phase is Phase.WAITING:
            stage = WorkerStage.QUEUED
        elif stage in _UNJOINED and phase is Phase.RUNNING:
            stage, worker.is_unwanted = WorkerStage.STARTING, False
        if stage is not worker.stage:
            worker.stage, worker.since = stage, now
        elif stage is WorkerStage.STARTING and now >= worker.since + patience_s:
            self._give_up(worker, f"did not join within {patience_s:g} s", now)

    def _see_off(self, worker: Worker, job: SlurmJob | None, now: float) -> Departure:
        self.state.workers.remove(worker)
        never_joined = worker.stage in _UNJOINED
        has_failed = never_joined or (job is not None and job.phase is Phase.FAILED)
        if worker.is_unwanted or not has_failed or not worker.slurm_id:
            return Departure(worker.name, "")
        self._blame(worker, now)
        how = f"ended as {job.detail}" if job else "left Slurm's queue"
        return Departure(worker.name, f"{_title(worker)} {how}{' before it joined' * never_joined}")

    def _give_up_unused(self, names: frozenset[str], now: float) -> None:
        self._unused_since = {name: self._unused_since.get(name, now) for name in names}
        for worker in self._in(WorkerStage.JOINED):
            if now >= self._unused_since.get(worker.name, now) + UNUSED_PATIENCE_S:
                self._give_up(worker, "took none of the jobs that fit it (see pyq -why)", now)

    def _give_up(self, worker: Worker, fault: str, now: float) -> None:
        """The next listing cancels it."""
        worker.stage, worker.since, worker.is_unwanted = WorkerStage.LEAVING, now, True
        self._blame(worker, now)
        self.note_error(f"{_title(worker)} {fault}", now)

    def _blame(self, worker: Worker, now: float) -> None:
        self._back_off(now)
        if worker.node:
            nodes = [*self.state.bad_nodes.items(), (worker.node, now + NODE_REST_S)]
            self.state.bad_nodes = {node: until for node, until in nodes[-_MAX_BAD_NODES:] if now < until}

    def _back_off(self, now: float) -> None:
        """Workers that fail together count once."""
        if now >= self.state.paused_until:
            first_s = self.terms.pace.backoff_s
            pause_s = backoff_s(self.state.failures, first_s, _MAX_BACKOFF_FACTOR * first_s)
            self.state.failures, self.state.paused_until = self.state.failures + 1, now + pause_s

    def _drop_surplus(self, surplus: int, now: float) -> list[Cancel]:
        """A place in Slurm's queue is not given up for a short lull, as between two nodes of a DAG."""
        if surplus <= 0:
            self._surplus_since = None
            return []
        if self._surplus_since is None:
            self._surplus_since = now
        if now < self._surplus_since + self.terms.pace.slurm_interval_s:
            return []
        self._surplus_since = None
        youngest = self._in(WorkerStage.QUEUED)[-surplus:]
        for worker in youngest:
            worker.is_unwanted = True
        return [Cancel(worker.name, only_if_queued=True) for worker in youngest]


def _title(worker: Worker) -> str:
    return f"Slurm's job {worker.slurm_id}" + (f" on {worker.node}" if worker.node else "")
