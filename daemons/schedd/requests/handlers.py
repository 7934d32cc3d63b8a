"""What commands and DAG managers ask. Each request checks all that it can before it changes anything."""

from __future__ import annotations

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.ids import JobId
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages import queue as asked
from pybatchd.common.protocol.messages.dag_nodes import DagNodesStored, QueryDagNodes, StoreDagNodes
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.recalls import Recalls, silent_host_notes
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import HELD
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of, refusal_for
from pybatchd.daemons.schedd.requests.batch_queries import BatchQueries, BatchQuery
from pybatchd.daemons.schedd.requests.bulk_actions import BulkActions, Tally
from pybatchd.daemons.schedd.requests.constraint_scans import ConstraintScans
from pybatchd.daemons.schedd.requests.dag_watch import DagWatch
from pybatchd.daemons.schedd.requests.edits import check_request, edit_jobs
from pybatchd.daemons.schedd.requests.job_files import JobFiles
from pybatchd.daemons.schedd.requests.job_waits import JobWaits
from pybatchd.daemons.schedd.requests.queries import page_of
from pybatchd.daemons.schedd.requests.reruns import reruns_sharing_cap
from pybatchd.daemons.schedd.requests.selection import Selector, parse_id
from pybatchd.daemons.schedd.requests.submits import SUBMITTED_ON_HOLD, Submits, TryLaterError
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

_LONGEST_REASON = 4096
# These act only on jobs that are held, suspended or removed already, or are meant to wait for no host.
_NEED_NO_RECALL = (
    asked.Action.RELEASE,
    asked.Action.CONTINUE,
    asked.Action.FORCE_REMOVE,
    asked.Action.VACATE_FORCE,
)

Query = asked.QueryJobs | QueryDagNodes | asked.CountJobs | BatchQuery


@attrs.define
class RequestHandlers:
    """Passes each request to the part that serves it, and turns a UserError into a refusal."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _logs: UserLogs
    _actions: JobActions
    _bulk_actions: BulkActions
    _submits: Submits
    _dag_watch: DagWatch
    _job_files: JobFiles
    _job_waits: JobWaits
    _scans: ConstraintScans
    _recalls: Recalls
    _batch_queries: BatchQueries

    def serve(self, peer: Peer, request: Message) -> None:
        caller = caller_of(peer, self._context)
        try:
            if isinstance(request, Query):
                self._context.send(peer, self._look_up(caller, request))
            elif isinstance(request, AwaitJobs):
                self._job_waits.begin(peer, request)
            elif peer.account:
                self._carry_out(peer, caller, request)
            else:
                raise UserError(
                    "from another host this queue can only be read.",
                    "Run the command on its own host, or join as a user with `pymaster invite --user`.",
                )
        except UserError as error:
            if isinstance(request, asked.Submit) and peer.role is Role.DAGMAN:
                is_temporary = isinstance(error, TryLaterError)
                self._context.send(peer, asked.SubmitRefused(request.key, error.problem, is_temporary))
            else:
                self._context.send(peer, refusal_for(error))

    def answer(self, peer: Peer, request: Message) -> Message | None:
        """Answer a query, or a submit that is already committed. Return None for what needs a change."""
        caller = caller_of(peer, self._context)
        if isinstance(request, asked.Submit):
            return self._submits.earlier_answer(caller, request)
        try:
            return self._look_up(caller, request) if isinstance(request, Query) else None
        except UserError as error:
            return refusal_for(error)

    def _look_up(self, caller: Caller, query: Query) -> Message:
        if isinstance(query, BatchQuery):
            return self._batch_queries.answer(query, caller)
        if isinstance(query, QueryDagNodes):
            return self._table.archive.dag_nodes(query)
        if isinstance(query, asked.CountJobs):
            counts = self._table.current_counts().by_owner()
            return asked.JobCounts([asked.OwnersJobs(*each) for each in counts])
        jobs, cursor = page_of(query, caller, self._table, self._context.now.wall)
        shadow = None if caller.is_super_user else worker_name("shadow", caller.user, is_system_pool=True)
        return asked.JobPage(jobs, cursor, self._logs.warnings(shadow))

    def _carry_out(self, peer: Peer, caller: Caller, request: Message) -> None:
        match request:
            case asked.ReserveClusters():
                self._submits.reserve(peer, request.count)
            case asked.Submit():
                self._submits.submit(peer, caller, request)
            case asked.ActOnJobs() | asked.EditJobs() if self._scans.begin(peer, caller, request):
                pass
            case asked.ActOnJobs() | asked.EditJobs():
                self._act(peer, caller, request)
            case asked.WatchChildren():
                self._watch(peer, caller, request)
            case StoreDagNodes():
                if manager := self._table.find(JobId(request.manager, 0)):
                    caller.must_own(manager)
                    self._transaction.changes.dag_nodes.append(request)
                self._context.send(peer, DagNodesStored())
            case asked.OpenSpool():
                self._job_files.open_spool(peer, caller, request.job)
            case asked.SpoolFilled():
                self._context.send(peer, self._let_spooled_jobs_run(caller, request.selection))
            case _:
                raise UserError(f"the schedd does not take {type(request).__name__}.")

    def _act(self, peer: Peer, caller: Caller, request: asked.ActOnJobs | asked.EditJobs) -> None:
        if isinstance(request, asked.EditJobs):
            check_request(request)
            request.selection.ids += reruns_sharing_cap(request, self._table, self._transaction.batches)
        jobs = self._select(caller, request.selection)
        is_harmless = isinstance(request, asked.ActOnJobs) and request.action in _NEED_NO_RECALL
        if not is_harmless and self._recalls.must_wait(peer, request, jobs):
            return
        notes = [] if is_harmless else silent_host_notes(jobs)
        if isinstance(request, asked.EditJobs):
            acted = edit_jobs(
                request, jobs, caller, self._context, self._table, self._transaction, self._actions
            )
            acted.notes += notes
            self._context.send(peer, acted)
        else:
            reason = f"{request.reason[:_LONGEST_REASON] or 'by request'} (by user {caller.account})"
            subcode = min(request.hold_subcode, 2**63 - 1)
            order = Order(request.action, reason, HoldCode.USER_REQUEST.value, subcode)
            itemized = map(parse_id, request.selection.ids if request.is_itemized else ())
            self._bulk_actions.begin(order, jobs, Tally(peer, notes, sorted(span.first for span in itemized)))

    def _select(self, caller: Caller, selection: asked.Selection) -> list[QueueEntry]:
        return Selector(selection, caller, self._context.now.wall).select(self._table, self._transaction)

    def _watch(self, peer: Peer, caller: Caller, request: asked.WatchChildren) -> None:
        manager = self._table.find(JobId(request.parent, 0))
        if manager is None:
            self._context.send(peer, asked.ChildJobs([], parent_removed=True, caught_up=True))
        else:
            caller.must_own(manager)
            self._dag_watch.watch(peer, request.parent, request.limits)

    def _let_spooled_jobs_run(self, caller: Caller, selection: asked.Selection) -> asked.Acted:
        jobs = self._select(caller, selection)
        waiting = [job for job in jobs if job.awaits_its_inputs]
        for job in waiting:
            ad = self._transaction.edit(job)
            if ad.pop("JobStatusOnRelease") == HELD:
                ad.update(SUBMITTED_ON_HOLD)
            else:
                self._actions.release(job, "Data files spooled")
        return asked.Acted(changed=len(waiting), already_so=len(jobs) - len(waiting))
