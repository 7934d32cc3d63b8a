"""Access to a job's files: transfer tickets, and its spool."""

from __future__ import annotations

import hmac
from collections.abc import Iterable, Iterator
from itertools import count

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId, parse_job_selector
from pybatchd.common.job.nodes import is_parallel, node_differences, split_node
from pybatchd.common.protocol.messages.queue import SpoolOpened
from pybatchd.common.protocol.messages.runs import BundledRun, JobKind
from pybatchd.common.protocol.messages.shadow import (
    BundleChecked,
    CheckBundle,
    CheckRun,
    DropSpools,
    RunChecked,
)
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.requests.authorization import Caller


@attrs.define
class JobFiles:
    """Checks tickets for the shadows, and opens spools for commands."""

    _context: StepContext
    _table: JobTable
    _executors: Executors
    _numbers: Iterator[int] = attrs.Factory(lambda: count(1))
    # A command that fills or empties a spool gets a run name and a ticket, as a starter does.
    _open_spools: dict[str, Job] = attrs.Factory(dict)
    _opened_by: dict[Peer, list[str]] = attrs.Factory(dict)

    def job_for(self, run: str, ticket: str) -> Job | None:
        """Return the job whose files this ticket opens now. For a bundle's name it is any of its jobs."""
        live = self._executors.bundles.get(run)
        name = next(iter(live.jobs)) if live else run
        job = self._executors.jobs_by_run.get(name)
        if job and job.run:
            expected = job.run.part(name).bundle.ticket
        elif (job := self._open_spools.get(run)) and job in self._table:
            expected = self._context.ticket_for(run)
        else:
            return None
        return job if ticket.isascii() and hmac.compare_digest(ticket, expected) else None

    def jobs_with_open_spools(self) -> Iterable[Job]:
        return self._open_spools.values()

    def check(self, shadow: Peer, request: CheckRun) -> None:
        job = self.job_for(request.run, request.ticket)
        is_its_own = job and self._context.worker_of("shadow", job) == shadow.dialled
        self._context.send(
            shadow, RunChecked(request.run, self._ad_for(job, request.run) if job and is_its_own else None)
        )

    def _ad_for(self, job: Job, run: str) -> ClassAd:
        if run not in self._open_spools:
            return job.ad_as_run(run)
        # The name of an open spool ends with the node whose files it has.
        return job.node_ad(int(run.rpartition("/")[2])) if is_parallel(job.ad) else job.ad_as_run()

    def check_bundle(self, shadow: Peer, request: CheckBundle) -> None:
        answer, live = BundleChecked(request.bundle, []), self._executors.bundles.get(request.bundle)
        first = self.job_for(request.bundle, request.ticket)
        if live and first and self._context.worker_of("shadow", first) == shadow.dialled:
            answer.current = list(live.jobs)
            kinds: dict[Cluster, int] = {}
            for run, job in live.jobs.items() if request.wants_ads else ():
                kind = kinds.setdefault(job.cluster, len(kinds))
                answer.runs.append(BundledRun(run, str(job.id), kind, ClassAd(job.ad_as_run(run).stored)))
            answer.kinds = [JobKind(str(cluster.id), cluster.ad) for cluster in kinds]
        self._context.send(shadow, answer)

    def open_spool(self, peer: Peer, caller: Caller, job_id: str) -> None:
        job_id, node = split_node(job_id)
        if (job := self._find(job_id)) is None:
            raise UserError(f"job {job_id[:80]} is not in the queue.")
        caller.must_own(job)
        if node >= len(node_differences(job.cluster.ad)):
            raise UserError(f"job {job.id} has no node {node}.")
        if not (isinstance(job, Job) and job.is_spooled):
            raise UserError(f"job {job.id} was not submitted with -spool, so its files are already in place.")
        run = f"spool-{self._context.identity.incarnation}#{job.id}#{next(self._numbers)}/{node}"
        self._open_spools[run] = job
        self._opened_by.setdefault(peer, []).append(run)
        self._context.send(peer, SpoolOpened(run, self._context.ticket_for(run)))

    def drop_stale_spools(self, shadow: Peer, jobs: list[str]) -> None:
        if gone := [job_id for job_id in jobs if self._find(job_id) is None]:
            self._context.send(shadow, DropSpools(gone))

    def disconnected(self, peer: Peer) -> None:
        for run in self._opened_by.pop(peer, ()):
            del self._open_spools[run]

    def _find(self, job_id: str) -> QueueEntry | None:
        parsed = parse_job_selector(job_id)
        return self._table.find(JobId(parsed[0], parsed[1] or 0)) if parsed else None
