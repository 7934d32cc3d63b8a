"""Changing the attributes of queued jobs."""

from __future__ import annotations

from collections import Counter

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, ParseError, parse
from pybatchd.common.job.outcome import is_dag_manager
from pybatchd.common.protocol.messages.queue import Acted, EditJobs
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.admission import admit_edit, check_size
from pybatchd.daemons.schedd.lifecycle.after import AFTER, AFTER_ANY, MET, check_edited_wait
from pybatchd.daemons.schedd.model import JobRange, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.requests.authorization import PROTECTED, Caller
from pybatchd.daemons.schedd.requests.dag_priority import queued_nodes, record_shift
from pybatchd.daemons.schedd.requests.edit_effects import values_run_with, when_in_force, why_no_effect
from pybatchd.daemons.schedd.requests.edit_values import as_edited
from pybatchd.daemons.schedd.scheduling.throttles import MAX_RUNNING

_MAX_NOTES = 10
_OF_THE_BATCH = frozenset(("jobbatchname", "jobnotification", "notifyuser"))
_RECORDS = frozenset(
    "remotehost lastremotehost cpusprovisioned memoryprovisioned diskprovisioned gpusprovisioned exitcode"
    " exitsignal exitbysignal completiondate rerunofcluster rerunofproc".split()
)


def edit_jobs(
    request: EditJobs,
    jobs: list[QueueEntry],
    caller: Caller,
    context: StepContext,
    table: JobTable,
    transaction: Transaction,
    actions: JobActions,
) -> Acted:
    """Edit the jobs. If the edit of any job is refused, none is changed."""
    if request.keywords or any(name.lower() != "jobprio" for name in request.changes):
        for job in jobs if caller.workstation else ():
            caller.must_reach_files_of(job)
    if MAX_RUNNING in request.changes:
        _check_whole_clusters(jobs)
    answer, notes = Acted(), dict[str, None]()
    edited: dict[QueueEntry, tuple[ClassAd, list[str]]] = {}
    checked_waits: set[object] = set()
    selected, edits = set(jobs), [(job, request) for job in jobs]
    with context.eval_budget_of(caller.user):
        # The list grows by the nodes of each DAG whose priority changes.
        for job, edit in edits:
            names = [*edit.changes, *(["JobPrio"] if edit.priority_step else [])]
            ad = as_edited(job, edit)
            if obstacle := why_no_effect(job, ad, names):
                answer.wrong_status += job.size
                notes[obstacle] = None
            elif _changes_nothing(job, ad, names):
                answer.already_so += job.size
            else:
                notes |= dict.fromkeys(admit_edit(job.ad, ad, names, context) + when_in_force(job, names))
                edited[job] = ad, names
                if AFTER in edit.changes or AFTER_ANY in edit.changes:
                    ad.pop(MET)
                    if (wait := (job.cluster, ad.get(AFTER), ad.get(AFTER_ANY))) not in checked_waits:
                        check_edited_wait(job, ad, transaction.batches)
                        checked_waits.add(wait)
                if is_dag_manager(ad) and (step := record_shift(job, ad)):
                    shift = EditJobs(request.selection, ClassAd(), priority_step=step)
                    edits += [(node, shift) for node in queued_nodes(job, table) if node not in selected]
    for job, (ad, names) in edited.items():
        if job.run and (before := values_run_with(job, names)):
            job.run.ran_with = ClassAd(before | (job.run.ran_with.stored if job.run.ran_with else {}))
        if not _OF_THE_BATCH.isdisjoint(map(str.lower, names)):
            transaction.batches.follow_edit(job.cluster.batch, job.ad, ad)
        transaction.replace_ad(job, ad)
        answer.changed += job.size
        actions.leave_if_due(job)
    answer.notes = list(notes)[:_MAX_NOTES]
    return answer


def _check_whole_clusters(jobs: list[QueueEntry]) -> None:
    for cluster, count in Counter(job.cluster for job in jobs).items():
        if count < len(cluster.jobs) + len(cluster.ranges):
            raise UserError(
                "max_running caps a whole cluster, and only some of its jobs were named.",
                f"Name the cluster, {cluster.id}. Nothing was changed.",
            )


def _changes_nothing(job: QueueEntry, edited: ClassAd, names: list[str]) -> bool:
    if isinstance(job, JobRange) and job.differs_in(names):
        return False
    compared = [*names, "MemoryIsDefault", "OnExitRemove"]
    before, after = (ClassAd({name: ad[name] for name in compared if name in ad}) for ad in (job.ad, edited))
    return before == after


def check_request(request: EditJobs) -> None:
    check_size(request.changes)
    for name, value in request.changes.items():
        if name.lower() in PROTECTED:
            raise UserError(f"{name} is protected and cannot be edited.")
        if name.lower() in _RECORDS:
            raise UserError(f"{name} only records what happened to a job, so setting it can have no effect.")
        if not (name.isascii() and name.isidentifier()):
            raise UserError(
                f'"{name[:80]}" is not an attribute name.', "Use letters, digits and underscores."
            )
        if isinstance(value, Expr):
            try:
                parse(value.text)
            except ParseError as error:
                raise UserError(f"the value of {name} does not parse: {error.problem}.") from None
