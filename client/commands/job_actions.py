"""What pyrm, pyhold and their kin share: acting on jobs, and saying what happened to them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from pybatchd.common.base.errors import Notice
from pybatchd.common.job.codes import JobStatus
from pybatchd.jobs.actions import Acted, act
from pybatchd.jobs.batches import IS_BORROWING, with_descendants
from pybatchd.jobs.schedd_client import ScheddClient, id_of, open_schedd
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, JobSelection, require_selection
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

ACTION_FLAGS = (ALL_FLAG, CONSTRAINT_FLAG, *TARGET_FLAGS)
REASON_FLAG = Flag("reason", "why, for the job's ad and log", "TEXT")

_GONE = "has already left the queue"


class Result(Enum):
    DONE = auto()
    NEEDLESS = auto()
    FAILED = auto()


class JobAction(NamedTuple):
    # The schedd's name for it.
    name: str
    # The verb completes "Couldn't find/... all jobs". The other words complete "Job 12.0 ...".
    verb: str
    done: str
    already_so: str
    wrong_status: str
    # For a job whose machine has the order, and has not carried it out yet.
    pending: str = ""
    if_pending: Result = Result.FAILED
    # The result for a job that has left the queue.
    if_gone: Result = Result.FAILED
    # Whether a DAG's cluster stands for its queued nodes as well as its manager.
    reaches_nodes: bool = False
    # What it does to a borrowing that was not named by its id. It may mention the `{id}`.
    to_a_borrowing: Notice | None = None


def act_on_jobs(command: Command, action: JobAction, arguments: Arguments, **details: object) -> int:
    """The command succeeds if it changed something, and nothing that was named is unknown or unchanged.

    A job that needed no change, such as a held one for pyhold, counts neither way.
    """
    selection = require_selection(arguments, arguments.words)
    singles = [job_id for job_id in selection.ids if "." in job_id]
    details["reason"] = arguments.value("reason") or f"via {command.name}"
    with open_schedd(target_from(arguments)) as line:
        line.check_selection(arguments)
        actor = _Actor(line, action, details)
        results = [actor.on_group(title, group) for title, group in _groups(selection)]
        results += actor.on_singles(selection._replace(ids=singles, owners=())) if singles else []
    for note in dict.fromkeys(actor.notes):
        print(f"{command.name}: {printable(note)}", file=sys.stderr)
    return 0 if Result.DONE in results and Result.FAILED not in results else 1


def _groups(selection: JobSelection) -> Iterator[tuple[str, JobSelection]]:
    matching = f" matching constraint ({selection.constraint})" if selection.constraint else ""
    for cluster in selection.ids:
        if "." not in cluster:
            yield f" in cluster {cluster}{matching}", selection._replace(ids=[cluster], owners=())
    for owner in selection.owners:
        yield f' of user "{owner}"{matching}', selection._replace(ids=(), owners=[owner])
    if not selection.ids and not selection.owners:
        yield matching, selection


class _Actor:
    def __init__(self, line: ScheddClient, action: JobAction, details: dict[str, object]) -> None:
        self._line = line
        self._action = action
        self._details = details
        self.notes: list[str] = []

    def on_group(self, title: str, selection: JobSelection) -> Result:
        action = self._action
        if action.reaches_nodes:
            selection = with_descendants(self._line, selection, with_scripts=True)
        acted = self._act(selection) if selection.ids else self._sweep(selection)
        if not acted.selected:
            return self._on_empty_group(title, selection)
        if acted.changed and not (acted.wrong_status or acted.pending):
            return _say(Result.DONE, f"All jobs{title} have been {action.done}")
        counts = [
            (acted.changed, action.done),
            (acted.pending, action.pending),
            (acted.already_so, action.already_so),
            (acted.wrong_status, action.wrong_status),
        ]
        summary = "; ".join(f"{count} {words}" for count, words in counts if count)
        # The machine's policy keeps such a job suspended, which pycontinue was asked to end.
        is_kept = action.name == "continue" and acted.wrong_status and acted.notes and acted.unaffected
        return _say(Result.FAILED if is_kept else self._judge(acted)[0], f"Of the jobs{title}: {summary}")

    def on_singles(self, selection: JobSelection) -> list[Result]:
        """Jobs in the same status mostly fare alike, so each status needs only one request and one commit."""
        statuses = self._statuses(selection)
        outcomes: dict[str, tuple[Result, str]] = {}
        for status in sorted(set(statuses.values())):
            ids = [job_id for job_id in statuses if statuses[job_id] == status]
            if (acted := self._act(selection._replace(ids=ids))).selected:
                outcomes.update((job_id, self._judge_single(job_id, status, acted)) for job_id in ids)
        if missing := [job_id for job_id in selection.ids if job_id not in outcomes]:
            unfit = self._statuses(JobSelection(missing)) if selection.constraint else {}
            outcomes.update(dict.fromkeys(unfit, (Result.NEEDLESS, "does not match the constraint")))
            gone = self._statuses(JobSelection(missing), history=True)
            outcomes.update(dict.fromkeys(gone, (self._action.if_gone, _GONE)))
        answers = ((job_id, *outcomes.get(job_id, (Result.FAILED, "not found"))) for job_id in selection.ids)
        return [_say(result, f"Job {job_id} {words}") for job_id, result, words in answers]

    def _judge_single(self, job_id: str, status: int, acted: Acted) -> tuple[Result, str]:
        if job_id not in acted.unaffected and (acted.changed or acted.pending):
            return Result.DONE, self._action.done
        if self._action.name == "release":
            is_held = status == JobStatus.HELD
            return (Result.FAILED, "stays held") if is_held else (Result.NEEDLESS, self._action.already_so)
        if self._action.name == "continue" and status == JobStatus.SUSPENDED and not acted.pending:
            return Result.FAILED, "stays suspended"
        return self._judge(acted._replace(changed=0))

    def _judge(self, acted: Acted) -> tuple[Result, str]:
        if acted.pending:
            return self._action.if_pending, self._action.pending
        if acted.changed:
            return Result.DONE, self._action.done
        if acted.wrong_status:
            return Result.FAILED, self._action.wrong_status
        return Result.NEEDLESS, self._action.already_so

    def _on_empty_group(self, title: str, selection: JobSelection) -> Result:
        action = self._action
        # Parsl follows each removal with a forced one, which must succeed.
        if action.if_gone is Result.DONE and (not selection.ids or self._has_left(selection)):
            return _say(Result.DONE, f"All jobs{title} have been {action.done}")
        if selection.ids and self._has_left(selection):
            return _say(action.if_gone, f"All jobs{title} have already left the queue")
        return _say(Result.FAILED, f"Couldn't find/{action.verb} all jobs{title}")

    def _has_left(self, selection: JobSelection) -> bool:
        return any(self._line.ads(selection, ["ClusterId"], history=True, limit=1))

    def _sweep(self, selection: JobSelection) -> Acted:
        """Whoever names all jobs, or an owner's, seldom has in mind that a borrowing is one of them."""
        notice = self._action.to_a_borrowing
        if notice is None:
            return self._act(selection)
        before = self._statuses(selection.narrowed(IS_BORROWING))
        acted = self._act(selection)
        after = self._statuses(JobSelection(list(before))) if before else {}
        for job_id, status in before.items():
            if after.get(job_id) != status:
                cluster = job_id.partition(".")[0]
                warn(Notice(notice.problem.format(id=cluster), notice.remedy.format(id=cluster)))
        return acted

    def _act(self, selection: JobSelection) -> Acted:
        acted = act(self._line, self._action.name, selection, **self._details)
        self.notes += acted.notes
        return acted

    def _statuses(self, selection: JobSelection, *, history: bool = False) -> dict[str, int]:
        ads = self._line.ads(selection, ["ClusterId", "ProcId", "JobStatus"], history=history)
        return {id_of(ad): ad.integer("JobStatus") for ad in ads}


def _say(result: Result, line: str) -> Result:
    print(line, file=sys.stdout if result is Result.DONE else sys.stderr)
    return result
