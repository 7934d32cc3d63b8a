"""The allocator's process. It is a scheduler-universe job, so the schedd restarts it after a crash."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Iterator

from pybatchd.common.base.backoff import backoff_pauses
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.environment import job_environment
from pybatchd.common.pool.home import Home, daemon_home
from pybatchd.common.pool.security import tokens
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.queue import EditJobs, Selection
from pybatchd.common.protocol.roles import HostRole
from pybatchd.overflow import demand, pool_view
from pybatchd.overflow.core import Allocator, Cancel
from pybatchd.overflow.records import (
    SAVED_RUNS_ATTRIBUTE,
    STATE_ATTRIBUTE,
    WorkerSpec,
    read_borrowing,
    to_text,
)
from pybatchd.overflow.service_attributes import service_attributes
from pybatchd.overflow.slurm import Slurm, SlurmError
from pybatchd.rpc.connect import connect

# The schedd treats 0, 1 and 2 as a finished clean-up, so this status makes it restart the allocator.
_EXIT_UNFINISHED = 75
# A removal gives up on Slurm after this long. By then the pool has cut off the remaining workers.
_REMOVAL_PATIENCE_S = 600
_FIRST_REMOVAL_PAUSE_S = 0.2
_CRASH_PAUSE_S = 5
# To spare the schedd, reading the idle jobs is followed by a pause this many times as long.
_PAUSE_FACTOR = 10
_MAX_PAUSE_S = 60


class Borrowing:
    """Polls the pool and Slurm, passes what it sees to the Allocator, and carries out its decisions."""

    def __init__(self, home: Home, cluster: int) -> None:
        self._home = home
        self._cluster = cluster
        self._own_job = Selection([str(cluster)])
        job = self._read_own_job([])
        self._runs_ended = job.integer("NumJobCompletions")
        self._spec, state = read_borrowing(job)
        self._core = Allocator(self._spec, state)
        # Slurm gets the environment of `pyoverflow add`. This process's own has a job's tracking variables
        # and temporary folder, which no worker may inherit.
        self._slurm = Slurm(self._spec, job_environment(job))
        self._saved = ""
        self._listed_at = -math.inf
        self._present: set[str] = set()
        self._pause_s = 0.0
        # After a crash, the pool may list a guest that the saved state lacks.
        self._has_guests = True

    def run(self) -> None:
        while self._read_own_job(["JobStatus"]).integer("JobStatus") != JobStatus.REMOVED:
            with self._noting_errors():
                self._poll()
            self._save()
            time.sleep(max(self._spec.pace.interval_s, self._pause_s))
        self._remove_workers()

    def _poll(self) -> None:
        core = self._core
        slots = pool_view.workers_slots(self._home, self._spec) if core.state.workers else []
        present = {slot.string("Machine") for slot in slots}
        is_due = time.monotonic() >= self._listed_at + self._spec.pace.slurm_interval_s
        if self._has_guests and (is_due or present != self._present):
            self._present = present
            self._follow_slurm()
        core.on_slots(slots, time.time())
        count, surplus = core.on_demand(self._demand(slots), time.time())
        self._cancel(surplus)
        for _ in range(count):
            if not self._submit():
                break

    def _follow_slurm(self) -> None:
        """List Slurm's jobs.

        The pool is asked afterwards, so that a worker that ended is known to have joined.
        """
        core, asked_at, self._listed_at = self._core, time.time(), time.monotonic()
        try:
            jobs = self._slurm.list_jobs()
        finally:
            self._keep_guests()
        cancels, departures = core.on_listing(jobs, asked_at)
        self._keep_guests()
        self._cancel(cancels)
        for name, failure in departures:
            printed = ""
            with contextlib.suppress(SlurmError):
                printed = self._slurm.take_output(name)
            if failure:
                core.note_error(f"{failure}: {printed}" if printed else failure, time.time())
        self._has_guests = bool(core.state.workers or cancels or departures)

    def _demand(self, slots: list[ClassAd]) -> demand.Demand:
        began_at, shape = time.monotonic(), self._core.shape()
        if len(slots) >= self._spec.max_workers and not any(map(demand.is_empty, slots)):
            return demand.Demand(0, f"it has its limit of {self._spec.max_workers}")
        names = demand.attributes_to_read([*slots, *([] if shape is None else [shape])])
        groups = pool_view.idle_groups(self._home, self._spec, names)
        wanted = demand.assess(groups, slots, shape, self._spec, time.time())
        self._pause_s = min(_PAUSE_FACTOR * (time.monotonic() - began_at), _MAX_PAUSE_S)
        return wanted

    def _submit(self) -> bool:
        membership, secret = read_membership(self._home), os.urandom(tokens.SECRET_BYTES)
        if membership is None:
            raise UserError("the pool is closed to other hosts.", "`pymaster invite` opens it.")
        worker, self._has_guests = self._core.add_worker(tokens.hash_of(secret), time.time()), True
        try:
            self._save()
            addresses, _ = pool_view.keep_guests(self._home, self._spec, self._core.guests())
            token = tokens.JoinToken(
                HostRole.EXECUTE.value, tokens.pin_of(membership.authority), secret, addresses
            )
            worker_spec = to_text(WorkerSpec(self._spec, token.as_text()))
            slurm_id = self._slurm.submit(worker.name, worker_spec, self._core.nodes_to_avoid(time.time()))
        except UserError as error:
            is_certain = not isinstance(error, SlurmError) or error.is_certain
            self._core.on_not_submitted(worker, _error_text(error), is_certain, time.time())
            return False
        self._core.on_submitted(worker, slurm_id, time.time())
        return True

    def _cancel(self, cancels: list[Cancel]) -> None:
        if cancels:
            self._save()
            with self._noting_errors():
                self._slurm.cancel(cancels)

    def _keep_guests(self) -> None:
        _, joined = pool_view.keep_guests(self._home, self._spec, self._core.guests())
        self._core.on_joined(joined, time.time())

    def _remove_workers(self) -> None:
        deadline = time.monotonic() + _REMOVAL_PATIENCE_S
        pauses = backoff_pauses(_FIRST_REMOVAL_PAUSE_S, self._spec.pace.slurm_interval_s, factor=1.5)
        while self._core.state.workers and time.monotonic() < deadline:
            self._core.begin_removal()
            with self._noting_errors():
                self._follow_slurm()
            self._save()
            time.sleep(next(pauses) if self._core.state.workers else 0)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._core.note_error(_error_text(error), time.time())

    def _read_own_job(self, projection: list[str]) -> ClassAd:
        with connect(self._home, "schedd") as schedd:
            jobs = pool_view.read_jobs(schedd, self._own_job, projection)
        if not jobs:
            raise UserError("the allocator's job is not in the queue.")
        return jobs[0]

    def _save(self) -> None:
        if (text := to_text(self._core.state)) != self._saved:
            changes = service_attributes(self._spec, self._cluster, self._core.shape())
            changes |= {STATE_ATTRIBUTE: text, SAVED_RUNS_ATTRIBUTE: self._runs_ended}
            with connect(self._home, "schedd") as schedd:
                schedd.ask(EditJobs(self._own_job, ClassAd(changes)))
            self._saved = text


def _error_text(error: UserError) -> str:
    return f"{error.problem} {error.remedy}".strip()


def main() -> int:
    cluster = os.environ.get("CONDOR_ID", "").partition(".")[0]
    if not cluster.isdecimal():
        sys.exit("The allocator runs as a job. Start it with `pyoverflow add`.")
    try:
        Borrowing(daemon_home(), int(cluster)).run()
    except Exception:
        traceback.print_exc()
        time.sleep(_CRASH_PAUSE_S)
        return _EXIT_UNFINISHED
    return 0


if __name__ == "__main__":
    sys.exit(main())
