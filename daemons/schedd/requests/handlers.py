"""What commands and DAG managers ask. Each request checks all that it can before it changes anything."""

from __future__ import annotations

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.ids import JobId
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages import queue as asked
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model.job import HELD
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.model.records import Archive, Order
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of
from pybatchd.daemons.schedd.requests.bulk_actions import Orders
from pybatchd.daemons.schedd.requests.constraint_scans import Searches
from pybatchd.daemons.schedd.requests.dag_watch import Watchers
from pybatchd.daemons.schedd.requests.edits import edit_jobs
from pybatchd.daemons.schedd.requests.job_files import Tickets
from pybatchd.daemons.schedd.requests.job_waits import Awaiting
from pybatchd.daemons.schedd.requests.queries import page_of
from pybatchd.daemons.schedd.requests.selection import Selector
from pybatchd.daemons.schedd.requests.submits import SUBMITTED_ON_HOLD, Submits, TryLaterError
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

_LONGEST_REASON = 4096

Query = asked.QueryJobs | asked.CountJobs | asked.CountUnsuccessful


@attrs.define
class Requests:
    _queue: Queue
    _archive: Archive
    _logs: UserLogs
    _lifecycle: JobActions
    _orders: Orders
    _submits: Submits
    _watchers: Watchers
    _tickets: Tickets
    _awaiting: Awaiting
    _searches: Searches

    def serve(self, peer: Peer, request: Message) -> None:
        try:
            if isinstance(request, Query):
                self._queue.send(peer, self._look_up(peer, request))
            elif isinstance(request, AwaitJobs):
                self._awaiting.begin(peer, request)
            elif peer.account:
                self._carry_out(peer, caller_of(peer, self._queue), request)
            else:
                raise UserError(
                    "from another host this queue can only be read.",
                    "Run the command on its own host, or join as a user with `pymaster invite --user`.",
                )
        except UserError as error:
            if isinstance(request, asked.Submit) and peer.role is Role.DAGMAN:
                is_temporary = isinstance(error, TryLaterError)
                self._queue.send(peer, asked.SubmitRefused(request.key, error.problem, is_temporary))
            else:
                self._queue.send(peer, Refusal(error.problem, error.remedy))

    def answer(self, peer: Peer, request: Message) -> Message | None:
        """None unless the request needs no change: a query, or a submit that is already committed."""
        if isinstance(request, asked.Submit):
            return self._submits.earlier_answer(caller_of(peer, self._queue), request)
        return self._look_up(peer, request) if isinstance(request, Query) else None

    def _look_up(self, peer: Peer, query: Query) -> Message:
        if isinstance(query, asked.QueryJobs):
            return self._page(peer, query)
        if isinstance(query, asked.CountUnsuccessful):
            return asked.UnsuccessfulCounts(self._archive.unsuccessful(query.clusters))
        counts = [asked.OwnersJobs(*each) for each in self._queue.counted().by_owner()]
        return asked.JobCounts(counts)

    def _page(self, peer: Peer, query: asked.QueryJobs) -> Message:
        caller = caller_of(peer, self._queue)
        try:
            jobs, cursor = page_of(query, caller, self._queue, self._archive)
        except UserError as error:
            return Refusal(error.problem, error.remedy)
        shadow = None if caller.is_super_user else worker_name("shadow", caller.user, is_system_pool=True)
        return asked.JobPage(jobs, cursor, self._logs.warnings(shadow))

    def _carry_out(self, peer: Peer, caller: Caller, request: Message) -> None:
        match request:
            case asked.ReserveClusters():
                self._submits.reserve(peer, request.count)
            case asked.Submit():
                self._submits.submit(peer, caller, request)
            case asked.ActOnJobs() | asked.EditJobs() if self._searches.begin(peer, caller, request):
                pass
            case asked.ActOnJobs():
                self._act(peer, caller, request)
            case asked.EditJobs():
                self._queue.send(peer, edit_jobs(request, caller, self._queue, self._lifecycle))
            case asked.WatchChildren():
                self._watch(peer, caller, request.parent)
            case asked.OpenSpool():
                self._tickets.open_spool(peer, caller, request.job)
            case asked.SpoolFilled():
                self._queue.send(peer, self._let_spooled_jobs_run(caller, request.selection))
            case asked.TailJob() | asked.FeedJob():
                self._tickets.pass_to_run(peer, caller, request)
            case _:
                raise UserError(f"the schedd does not take {type(request).__name__}.")

    def _act(self, peer: Peer, caller: Caller, request: asked.ActOnJobs) -> None:
        jobs = Selector(request.selection, caller, self._queue.now.wall).select(self._queue)
        reason = f"{request.reason[:_LONGEST_REASON] or 'by request'} (by user {caller.account})"
        subcode = min(request.hold_subcode, 2**63 - 1)
        self._orders.give(Order(request.action, reason, HoldCode.USER_REQUEST.value, subcode), jobs, peer)

    def _watch(self, peer: Peer, caller: Caller, parent: int) -> None:
        manager = self._queue.find(JobId(parent, 0))
        if manager is None:
            self._queue.send(peer, asked.ChildJobs([], parent_removed=True, caught_up=True))
        else:
            caller.must_own(manager)
            self._watchers.watch(peer, parent)

    def _let_spooled_jobs_run(self, caller: Caller, selection: asked.Selection) -> asked.Acted:
        jobs = Selector(selection, caller, self._queue.now.wall).select(self._queue)
        waiting = [job for job in jobs if job.awaits_its_inputs]
        for job in waiting:
            self._queue.touch(job)
            if job.ad.pop("JobStatusOnRelease") == HELD:
                job.ad.update(SUBMITTED_ON_HOLD)
            else:
                self._lifecycle.release(job, "Data files spooled")
        return asked.Acted(changed=len(waiting), already_so=len(jobs) - len(waiting))
