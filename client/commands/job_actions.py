"""What pyrm, pyhold and their kin share: acting on jobs, and answering in HTCondor's words."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.errors import Notice
from pybatchd.common.wire.client import Connection, connect
from pybatchd.common.wire.frames import Fields
from pybatchd.jobs.batches import IS_BORROWING
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, JobSelection, require_selection
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.target import TARGET_FLAGS, target_from

ACTION_FLAGS = (ALL_FLAG, CONSTRAINT_FLAG, *TARGET_FLAGS)
REASON_FLAG = Flag("reason", "why, for the job's ad and log", "TEXT")


class JobAction(NamedTuple):
    # The schedd's name for it.
    name: str
    # These complete "Couldn't find/... all jobs", and the others "Job 12.0 ...".
    verb: str
    done: str
    already_so: str
    wrong_status: str
    # Whether a job that has left the queue counts as done.
    accepts_gone: bool = False
    # What it does to a borrowing that was not named by its id. It may mention the `{id}`.
    to_a_borrowing: Notice | None = None


def act_on_jobs(command: Command, action: JobAction, arguments: Arguments, **details: object) -> int:
    """As in HTCondor, the command fails if no single job was changed, or none of the groups of jobs."""
    selection = require_selection(arguments, arguments.words)
    singles = [job_id for job_id in selection.ids if "." in job_id]
    groups = list(_groups(selection))
    with connect(target_from(arguments), "schedd") as schedd:
        actor = _Actor(
            schedd, action, {"reason": arguments.value("reason") or f"via {command.name}", **details}
        )
        group_results = [actor.on_group(title, group) for title, group in groups]
        single_results = actor.on_singles(selection._replace(ids=singles, owners=())) if singles else []
    return 0 if all(any(results) for results in (group_results, single_results) if results) else 1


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
    def __init__(self, schedd: Connection, action: JobAction, details: Fields) -> None:
        self._schedd = schedd
        self._action = action
        self._details = details

    def on_group(self, title: str, selection: JobSelection) -> bool:
        counts = self._act(selection) if selection.ids else self._sweep(selection)
        if counts["changed"] or (self._action.accepts_gone and self._is_gone(selection, counts)):
            return _say(True, f"All jobs{title} have been {self._action.done}")
        return _say(False, f"Couldn't find/{self._action.verb} all jobs{title}")

    def on_singles(self, selection: JobSelection) -> list[bool]:
        """Jobs in the same status fare alike, so each status needs only one request and one commit."""
        statuses = self._statuses(selection, history=False)
        outcomes: dict[str, tuple[bool, str]] = {}
        for status in sorted(set(statuses.values())):
            ids = [job_id for job_id in statuses if statuses[job_id] == status]
            if outcome := self._outcome(self._act(selection._replace(ids=ids))):
                outcomes.update(dict.fromkeys(ids, outcome))
        missing = [job_id for job_id in selection.ids if job_id not in outcomes]
        if missing and self._action.accepts_gone:
            gone = self._statuses(selection._replace(ids=missing), history=True)
            outcomes.update(dict.fromkeys(gone, (True, "has already left the queue")))
        answers = ((job_id, *outcomes.get(job_id, (False, "not found"))) for job_id in selection.ids)
        return [_say(succeeded, f"Job {job_id} {words}") for job_id, succeeded, words in answers]

    def _sweep(self, selection: JobSelection) -> Fields:
        """Whoever names all jobs, or an owner's, seldom has in mind that a borrowing is one of them."""
        notice = self._action.to_a_borrowing
        if notice is None:
            return self._act(selection)
        before = self._statuses(selection.narrowed(IS_BORROWING), history=False)
        counts = self._act(selection)
        after = self._statuses(JobSelection(list(before)), history=False) if before else {}
        for job_id, status in before.items():
            if after.get(job_id) != status:
                cluster = job_id.partition(".")[0]
                warn(Notice(notice.problem.format(id=cluster), notice.remedy.format(id=cluster)))
        return counts

    def _outcome(self, counts: Fields) -> tuple[bool, str] | None:
        if counts["changed"]:
            return True, self._action.done
        if counts["already_so"]:
            return False, self._action.already_so
        return (False, self._action.wrong_status) if counts["wrong_status"] else None

    def _is_gone(self, selection: JobSelection, counts: Fields) -> bool:
        if counts["wrong_status"]:
            return False
        return not selection.ids or any(self._jobs(selection, history=True))

    def _act(self, selection: JobSelection) -> Fields:
        request = {"action": self._action.name, "selection": selection._asdict(), **self._details}
        return self._schedd.ask("ActOnJobs", **request)

    def _statuses(self, selection: JobSelection, *, history: bool) -> dict[str, int]:
        jobs = self._jobs(selection, history=history)
        return {f"{job['ClusterId']}.{job['ProcId']}": job["JobStatus"] for job in jobs}

    def _jobs(self, selection: JobSelection, *, history: bool) -> Iterator[Fields]:
        request = {"selection": selection._asdict(), "projection": ["ClusterId", "ProcId", "JobStatus"]}
        return self._schedd.listed("QueryJobs", "jobs", **request, history=history)


def _say(succeeded: bool, line: str) -> bool:
    print(line, file=sys.stdout if succeeded else sys.stderr)
    return succeeded
