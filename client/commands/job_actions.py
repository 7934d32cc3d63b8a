"""The code that pyrm, pyhold and similar commands share: it acts on jobs, and reports what happened."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from pybatchd.common.base.errors import Notice
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import require_job_spans
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.jobs.actions import ActionResult, act, act_on_each
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.batches import with_descendants
from pybatchd.jobs.schedd_client import ScheddClient, id_of, in_parts, open_schedd
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, is_one_job, narrowed, require_selection
from pybatchd.rpc.connection import RefusedError
from pybatchd.terminal.cli import Arguments, Command, Flag, say, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

ACTION_FLAGS = (ALL_FLAG, CONSTRAINT_FLAG, *TARGET_FLAGS)
REASON_FLAG = Flag("reason", "why, for the job's ad and log", "TEXT")

_STATUS_NAMES = ["ClusterId", "ProcId", "JobStatus"]
_GONE = "has already left the queue"
_OUT_OF_CONTACT = "unchanged, because contact with its host is lost"


class Result(Enum):
    """What an action on one job or group means for the command's exit status."""

    DONE = auto()
    NEEDLESS = auto()
    FAILED = auto()


class JobAction(NamedTuple):
    """An action, and the words in which a command reports its outcomes."""

    action: Action
    # The verb completes "Couldn't find/... all jobs". The other words complete "Job 12.0 ...".
    verb: str
    done: str
    already_so: str
    wrong_status: str
    # The words for a job whose machine has been told, and has not yet carried the action out.
    pending: str = ""
    if_pending: Result = Result.FAILED
    # The result for a job that has left the queue.
    if_gone: Result = Result.FAILED
    # Whether a DAG's cluster stands for its queued nodes as well as its manager.
    reaches_nodes: bool = False
    # A service job may have attributes `<prefix>Warning` and `<prefix>Remedy` about this action.
    warning_prefix: str = ""


def act_on_jobs(command: Command, action: JobAction, arguments: Arguments, hold_subcode: int = 0) -> int:
    """Act on the jobs that the command line selects, print the outcomes, and return the exit status.

    The command succeeds if it changed a job, and no named job is unknown or could not be changed. A job that
    needed no change, such as a held one for pyhold, counts neither way.
    """
    selection = require_selection(arguments, arguments.words)
    singles = list(filter(is_one_job, selection.ids))
    reason = arguments.value("reason") or f"via {command.name}"
    with open_schedd(target_from(arguments)) as client:
        client.check_selection(arguments)
        actor = _Actor(client, action, ActOnJobs(action.action, selection, reason, hold_subcode))
        results = list(actor.on_groups(selection))
        results += actor.on_singles(selection.replace(ids=singles, owners=[])) if singles else []
        if action.action is not Action.FORCE_REMOVE:
            _warn_of_reruns(command, client, selection)
    for note in dict.fromkeys(actor.notes):
        say(command.name, note)
    return 0 if Result.DONE in results and Result.FAILED not in results else 1


def _warn_of_reruns(command: Command, client: ScheddClient, selection: Selection) -> None:
    """Name the queued reruns of each named cluster. They are other clusters, which the action has missed."""
    named = set(map(int, filter(str.isdecimal, selection.ids)))
    for cluster, record in batches_of(client, sorted(named), each_alone=True).items():
        reruns = " ".join(str(each) for each in record.queued_clusters if each not in named)
        if reruns and not record.manager:
            problem = f"cluster {cluster} has queued reruns, which were left as they are."
            warn(Notice(problem, f"To reach them too: {command.name} {reruns}"))


def _groups(selection: Selection) -> Iterator[tuple[str, Selection]]:
    """Yield each named cluster, range or owner, or else the whole selection, with its words for a report."""
    matching = f" matching constraint ({selection.constraint})" if selection.constraint else ""
    for name in selection.ids:
        kind = "range" if "-" in name else "cluster"
        yield f" in {kind} {name}{matching}", selection.replace(ids=[name], owners=[])
    for owner in selection.owners:
        yield f' of user "{owner}"{matching}', selection.replace(ids=[], owners=[owner])
    if not selection.ids and not selection.owners:
        yield matching, selection


class _Actor:
    """Carries out one command's action, and prints a line for each job or group."""

    def __init__(self, client: ScheddClient, action: JobAction, request: ActOnJobs) -> None:
        self._client = client
        self._action = action
        self._request = request
        self.notes: list[str] = []

    def on_groups(self, selection: Selection) -> Iterator[Result]:
        for ids in in_parts([name for name in selection.ids if not is_one_job(name)]):
            together = self._act_together(ids)
            for title, group in _groups(selection.replace(ids=ids, owners=[])):
                yield self._on_group(title, group, together.get(group.ids[0]))
        if selection.owners or not selection.ids:
            yield from (self._on_group(title, group) for title, group in _groups(selection.replace(ids=[])))

    def _act_together(self, ids: list[str]) -> dict[str, ActionResult]:
        """Act on clusters and ranges in one request. Return nothing if each needs a request of its own."""
        spans = sorted(
            (span for name in ids for span in require_job_spans(name)), key=lambda span: span.first
        )
        if len(spans) == 1 or any(one.covers(other.first) for one, other in pairwise(spans)):
            return {}
        named = Selection(ids)
        if (
            self._action.reaches_nodes
            and with_descendants(self._client, named, with_scripts=True) is not named
        ):
            return {}
        # A refusal changes nothing, and the ids before the refused one must still be acted on.
        with contextlib.suppress(RefusedError):
            return act_on_each(self._client, self._request, spans)
        return {}

    def _on_group(self, title: str, selection: Selection, acted: ActionResult | None = None) -> Result:
        action = self._action
        if acted:
            self.notes += acted.notes
        else:
            if action.reaches_nodes:
                selection = with_descendants(self._client, selection, with_scripts=True)
            acted = self._act(selection) if selection.ids else self._act_warning_of_services(selection)
        if not acted.selected:
            return self._on_empty_group(title, selection)
        if acted.changed and not (acted.wrong_status or acted.pending):
            return _print_result(Result.DONE, f"All jobs{title} have been {action.done}")
        counts = [
            (acted.changed, action.done),
            (acted.pending, _OUT_OF_CONTACT if acted.is_out_of_contact else action.pending),
            (acted.already_so, action.already_so),
            (acted.wrong_status, action.wrong_status),
        ]
        summary = "; ".join(f"{count} {words}" for count, words in counts if count)
        # The machine's policy keeps such a job suspended, which pycontinue was asked to end.
        is_kept = action.action is Action.CONTINUE and acted.wrong_status and acted.notes and acted.unaffected
        result = Result.FAILED if is_kept else self._judge(acted)[0]
        return _print_result(result, f"Of the jobs{title}: {summary}")

    def on_singles(self, selection: Selection) -> list[Result]:
        """Act on jobs that are named one by one. Jobs of one status share a request, and so a commit."""
        statuses = self._statuses(selection)
        outcomes: dict[str, tuple[Result, str]] = {}
        for status in sorted(set(statuses.values())):
            ids = [job_id for job_id in statuses if statuses[job_id] == status]
            if (acted := self._act(selection.replace(ids=ids))).selected:
                outcomes.update((job_id, self._judge_single(job_id, status, acted)) for job_id in ids)
        if missing := [job_id for job_id in selection.ids if job_id not in outcomes]:
            unfit = self._statuses(Selection(missing)) if selection.constraint else {}
            outcomes.update(dict.fromkeys(unfit, (Result.NEEDLESS, "does not match the constraint")))
            gone = self._statuses(Selection(missing), history=True)
            outcomes.update(dict.fromkeys(gone, (self._action.if_gone, _GONE)))
        answers = ((job_id, *outcomes.get(job_id, (Result.FAILED, "not found"))) for job_id in selection.ids)
        return [_print_result(result, f"Job {job_id} {words}") for job_id, result, words in answers]

    def _judge_single(self, job_id: str, status: int, acted: ActionResult) -> tuple[Result, str]:
        if job_id not in acted.unaffected and (acted.changed or acted.pending):
            return Result.DONE, self._action.done
        if self._action.action is Action.RELEASE:
            is_held = status == JobStatus.HELD
            return (Result.FAILED, "stays held") if is_held else (Result.NEEDLESS, self._action.already_so)
        if self._action.action is Action.CONTINUE and status == JobStatus.SUSPENDED and not acted.pending:
            return Result.FAILED, "stays suspended"
        return self._judge(acted._replace(changed=0))

    def _judge(self, acted: ActionResult) -> tuple[Result, str]:
        if acted.pending and acted.is_out_of_contact:
            return Result.FAILED, _OUT_OF_CONTACT
        if acted.pending:
            return self._action.if_pending, self._action.pending
        if acted.changed:
            return Result.DONE, self._action.done
        if acted.wrong_status:
            return Result.FAILED, self._action.wrong_status
        return Result.NEEDLESS, self._action.already_so

    def _on_empty_group(self, title: str, selection: Selection) -> Result:
        action = self._action
        # Parsl follows each removal with a forced one, which must succeed.
        if action.if_gone is Result.DONE and (not selection.ids or self._has_left(selection)):
            return _print_result(Result.DONE, f"All jobs{title} have been {action.done}")
        if selection.ids and self._has_left(selection):
            return _print_result(action.if_gone, f"All jobs{title} have already left the queue")
        return _print_result(Result.FAILED, f"Couldn't find/{action.verb} all jobs{title}")

    def _has_left(self, selection: Selection) -> bool:
        return any(self._client.ads(selection, ["ClusterId"], history=True, limit=1))

    def _act_warning_of_services(self, selection: Selection) -> ActionResult:
        """Act on all jobs, or an owner's, and warn of each service job that this changed."""
        if not (prefix := self._action.warning_prefix):
            return self._act(selection)
        texts = (f"{prefix}Warning", f"{prefix}Remedy")
        services = narrowed(selection, f"CleansUpOnRemoval =!= undefined && isString({texts[0]})")
        before = {id_of(ad): ad for ad in self._client.ads(services, [*_STATUS_NAMES, *texts])}
        acted = self._act(selection)
        after = self._statuses(Selection(list(before))) if before else {}
        for job_id, ad in before.items():
            if after.get(job_id) != ad.integer("JobStatus"):
                warn(Notice(printable(ad.string(texts[0])), printable(ad.string(texts[1]))))
        return acted

    def _act(self, selection: Selection) -> ActionResult:
        acted = act(self._client, self._request.replace(selection=selection))
        self.notes += acted.notes
        return acted

    def _statuses(self, selection: Selection, *, history: bool = False) -> dict[str, int]:
        ads = self._client.ads(selection, _STATUS_NAMES, history=history)
        return {id_of(ad): ad.integer("JobStatus") for ad in ads}


def _print_result(result: Result, line: str) -> Result:
    print(line, file=sys.stdout if result is Result.DONE else sys.stderr)
    return result
