"""Who may open a stream to which run. It changes nothing, and the shell carries the stream."""

from __future__ import annotations

import hmac
from typing import NamedTuple

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, holds
from pybatchd.common.job.nodes import node_id
from pybatchd.common.job.run_state import STARTED, RunState
from pybatchd.common.job.streams import launcher_ticket, parse_stream_target
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.streams import OpenStream, StreamUse
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.job import HELD
from pybatchd.daemons.schedd.requests.authorization import NotOwnerError, caller_of


class NotYetError(UserError):
    """The job cannot be reached now, but may be soon."""

    def __init__(self, problem: str, remedy: str = "", is_starting: bool = False) -> None:
        super().__init__(problem, remedy)
        self.is_starting = is_starting


class NoSuchNodeError(UserError):
    """The job runs, and waiting would not give it this node."""


class StreamRoute(NamedTuple):
    """The run that a stream may go to, and the user who has asked."""

    job: str
    executor: Peer
    run: str
    slot: str
    user: str


@attrs.define
class JobStreams:
    """Checks a caller's right to a job's streams and files, and finds the daemon that has them."""

    _context: StepContext
    _table: JobTable
    _executors: Executors

    def launcher_job(self, run: str, ticket: str) -> QueueEntry:
        """Return the job whose launcher holds this ticket. Raise UserError if there is none."""
        job = self._executors.jobs_by_run.get(run)
        expected = launcher_ticket(job.run.bundle.ticket) if job and job.run else ""
        if job and expected and ticket.isascii() and hmac.compare_digest(ticket, expected):
            return job
        raise UserError("the ticket is for a run that has ended.", "The job is over, or now runs elsewhere.")

    def route(self, peer: Peer, run: str, ticket: str, request: OpenStream) -> StreamRoute:
        """Check the caller, who may have shown a launcher's ticket, and find the run. Raises UserError."""
        job_id, node = parse_stream_target(request.job)
        if (job := self._table.find(job_id)) is None:
            raise UserError(f"job {job_id} is not in the queue.")
        user = self._check_right(peer, self.launcher_job(run, ticket) if ticket else None, job, request.use)
        if job.run is None:
            raise (UserError if job.status is HELD else NotYetError)(f"job {job.id} is not running.")
        if node >= max(len(job.run.nodes), 1):
            raise NoSuchNodeError(f"job {job.id} has no node {node}.")
        part = job.run.nodes[node] if job.run.nodes else job.run
        if part.state is RunState.ENDED:
            raise NotYetError(f"node {node} of job {job.id} has ended.")
        if part.state not in STARTED:
            raise NotYetError(f"job {job.id} is not running.", is_starting=True)
        executor = self._executors.peers.get(part.bundle.executor)
        if executor is None:
            raise NotYetError(f"the host of job {job.id} is not connected.", "Try again in a moment.")
        return StreamRoute(node_id(str(job.id), node), executor, part.name, part.bundle.slot, user)

    def files_of(self, peer: Peer, job: str) -> tuple[str, ClassAd]:
        """Return the shadow that reads the files of a present or past job, and its ad. Raises UserError."""
        job_id, caller = parse_stream_target(job)[0], caller_of(peer, self._context)
        ad = self._table.ad_of(job_id)
        if "User" not in ad:
            raise UserError(f"job {job_id} is neither in the queue nor in history.")
        if not caller.owns(ad):
            raise NotOwnerError(
                f"permission denied: only {ad.string('Owner')} may read job {job_id}'s files."
            )
        if caller.workstation and "FromWorkstation" not in ad:
            raise NotOwnerError(f"permission denied: job {job_id} was not submitted from a workstation.")
        shadow = worker_name("shadow", ad.string("User"), self._context.identity.is_system_pool)
        return shadow, ClassAd(ad.flat())

    def _check_right(self, peer: Peer, launcher: QueueEntry | None, job: QueueEntry, use: StreamUse) -> str:
        """Return the user in whose name the stream is opened."""
        if launcher or use is StreamUse.LAUNCH:
            if launcher is not job or use is not StreamUse.LAUNCH:
                raise NotOwnerError("permission denied: a job may only start commands on its own nodes.")
            return job.ad.string("User")
        caller = caller_of(peer, self._context)
        caller.must_own(job)
        caller.must_reach_files_of(job)
        if use is StreamUse.SHELL and not holds(self._context.settings.enable_ssh_to_job, job.ad):
            raise NotOwnerError(f"SCHEDD_ENABLE_SSH_TO_JOB does not allow a shell in job {job.id}.")
        return caller.user
