"""`Schedd`: submits, queries and changes jobs."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pybatchd.api.bindings.ads import ClassAd, ExprTree
from pybatchd.api.bindings.enums import JobAction
from pybatchd.api.bindings.errors import HTCondorValueError, Partial, refuse, translated
from pybatchd.api.bindings.submits import ItemData, Submit, SubmitResult
from pybatchd.api.pool import Pool
from pybatchd.api.values import plain
from pybatchd.common import classad as ours
from pybatchd.common.job.ids import parse_job_selector, parse_job_spans
from pybatchd.common.pool.home import find_home
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, EditJobs, Selection
from pybatchd.common.submit import Cluster
from pybatchd.common.submit.editing import edits_for
from pybatchd.jobs.actions import act
from pybatchd.jobs.history_since import until

Constraint = str | int | ExprTree | None
JobSpec = str | int | ExprTree | Iterable[str]
# A located ad has this attribute, which leads `Schedd` to the same pool as the `Collector`.
HOME_ATTRIBUTE = "PybatchdHome"

_ACTIONS = {
    JobAction.Hold: Action.HOLD,
    JobAction.Release: Action.RELEASE,
    JobAction.Remove: Action.REMOVE,
    JobAction.RemoveX: Action.FORCE_REMOVE,
    JobAction.Vacate: Action.VACATE,
    JobAction.VacateFast: Action.VACATE_FAST,
    JobAction.Suspend: Action.SUSPEND,
    JobAction.Continue: Action.CONTINUE,
}


@cache
def _pool(home: Path, schedd: str) -> Pool:
    """Programs make a `Schedd` for each call and never close it, so all of them share their connections."""
    pool = Pool(home, schedd=schedd)
    atexit.register(pool.close)
    return pool


def constraint_text(constraint: Constraint) -> str:
    if constraint is None:
        return ""
    return repr(constraint) if isinstance(constraint, ExprTree) else str(constraint)


class Schedd(Partial):
    _ad_type = ClassAd

    @translated
    def __init__(self, location: Mapping[str, Any] | None = None) -> None:
        if location is not None and not isinstance(location, Mapping):
            raise TypeError("the location is a ClassAd from Collector.locate.")
        home = Path(location[HOME_ATTRIBUTE]) if location and HOME_ATTRIBUTE in location else find_home().path
        self._pool = _pool(home, "" if location is None else location["Name"])
        self._client = self._pool._client
        with self._client.using():
            # As with HTCondor, a schedd that cannot be found is reported here.
            pass

    @translated
    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: ItemData | None = None,
        queue: str | None = None,
    ) -> SubmitResult:
        if spool:
            refuse("Schedd.submit(spool=True)")
        if queue is not None:
            description = Submit(description, queue)
        return self._result(self._pool._queue(lambda context: description._parse(context, count, itemdata)))

    @translated
    def query(
        self,
        constraint: Constraint = None,
        projection: Sequence[str] = (),
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
    ) -> list[Any]:
        if opts:
            refuse("Schedd.query(opts=...)")
        selection = Selection(constraint=constraint_text(constraint))
        found = self._client.ads(
            selection, projection, with_scripts=False, limit=None if limit < 0 else limit
        )
        ads = map(self._ad_type._of, found)
        return [each for each in (map(callback, ads) if callback else ads) if each is not None]

    @translated
    def history(
        self,
        constraint: Constraint = None,
        projection: Sequence[str] = (),
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> Iterable[ClassAd]:
        """Return past jobs, the newest first, back to the job that `since` names or describes."""
        limit = None if match < 0 else match
        names = [*projection, "ClusterId", "ProcId"] if projection and since is not None else projection
        selection = Selection(constraint=constraint_text(constraint))
        ads = self._client.ads(selection, names, history=True, with_scripts=False, limit=limit)
        if since is not None:
            ads = until(self._client, ours.Expr(repr(ExprTree(_condition(since)))), ads)
        return list(map(self._ad_type._of, islice(ads, limit)))

    @translated
    def act(
        self, action: JobAction, job_spec: JobSpec, reason: str | tuple[str, int] | None = None
    ) -> ClassAd:
        if not isinstance(action, JobAction):
            raise TypeError("the action is a JobAction.")
        text, subcode = reason if isinstance(reason, tuple) else (reason or "Python-initiated action", 0)
        selection = _selection(job_spec)
        acted = act(self._client, ActOnJobs(_ACTIONS[action], selection, text, int(subcode)))
        return self._ad_type(
            {
                "TotalSuccess": acted.changed + acted.pending,
                "TotalAlreadyDone": acted.already_so,
                "TotalBadStatus": acted.wrong_status,
                "TotalNotFound": max(0, sum("." in each for each in selection.ids) - acted.selected),
                "TotalJobAds": acted.selected,
                "TotalChangedAds": int(acted.changed + acted.pending > 0),
                # A refusal changes no job, and is raised.
                "TotalError": 0,
                "TotalPermissionDenied": 0,
            }
        )

    @translated
    def edit(self, job_spec: JobSpec, attr: str, value: object, flags: int = 0) -> int:
        """Set an attribute to an expression, and return the number of jobs that have it."""
        if flags:
            refuse("Schedd.edit(flags=...)")
        changes = edits_for(f"+{attr}", repr(value) if isinstance(value, ExprTree | ClassAd) else str(value))
        edited = self._client.ask(EditJobs(_selection(job_spec), ours.ClassAd(changes)))
        if edited.wrong_status and not edited.changed + edited.already_so:
            raise HTCondorValueError(" ".join(["no job was changed.", *edited.notes]))
        return edited.changed + edited.already_so

    def reschedule(self) -> None:
        """Do nothing, because each submit already starts a round of matching."""

    def _result(self, clusters: list[Cluster]) -> SubmitResult:
        if not clusters:
            raise HTCondorValueError("the description queues no job.")
        ad = self._ad_type._of(clusters[0].ad)
        ad["ClusterId"] = clusters[0].id
        return SubmitResult(clusters[0].id, clusters[0].size, ad)


def _condition(job: int | str | ExprTree) -> str:
    if not (selector := parse_job_selector(str(job))):
        return str(job)
    terms = zip(("ClusterId", "ProcId"), selector, strict=True)
    return " && ".join(f"{name} == {number}" for name, number in terms if number is not None)


def _selection(job_spec: JobSpec) -> Selection:
    """Return the jobs that are named. The schedd would read an empty selection as all jobs."""
    job_spec = plain(job_spec)
    if isinstance(job_spec, str | int | ExprTree):
        text = constraint_text(job_spec).strip()
        # As a constraint, a range such as 12.3-7 would be a difference, and true of every job.
        spans = parse_job_spans(text.replace(" - ", "-"))
        return Selection(list(map(str, spans))) if spans else Selection(constraint=text or "false")
    ids = [os.fsdecode(each) if isinstance(each, bytes) else str(each) for each in job_spec]
    return Selection(ids, [], "" if ids else "false")
