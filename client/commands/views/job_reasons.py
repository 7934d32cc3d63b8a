"""`pyq -why`: prints each job's explanation and the commands that fix it, once for jobs that share them."""

from __future__ import annotations

import textwrap
from itertools import chain, islice
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.explain import Explanation
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.jobs.selection import narrowed
from pybatchd.terminal.display import printable

_USUAL_LIMIT = 1000
_MAX_IDS_SHOWN = 5
_WIDTH = 100
_NAMES = ["ClusterId", "ProcId"]
_NOTHING_WRONG = (Cause.RUNNING, Cause.COMPLETED)
_NO_MACHINE_WILL_DO = (Cause.NO_MACHINES, Cause.NO_FIT, Cause.REFUSED)
_TROUBLED = "JobStatus != 2 && JobStatus != 4"
_STATES: dict[str, str] = {
    **{cause: cause.value for cause in (Cause.HELD, Cause.FAILED, Cause.REMOVED, Cause.SUSPENDED)},
    **{cause: cause.value for cause in _NOTHING_WRONG},
    Cause.DAG_THROTTLE: "running",
}


class _Reason(NamedTuple):
    """An explanation that several jobs can share. A NUL stands for the job's id in each fix."""

    cause: Cause
    details: tuple[str, ...]
    fixes: tuple[str, ...]


def print_reasons(client: ScheddClient, selection: Selection, limit: int | None) -> None:
    """Explain the selected jobs. History is searched only for jobs that are named by id."""
    limit = _USUAL_LIMIT if limit is None else limit
    ads = client.ads(selection, _NAMES, limit=limit + 1, with_scripts=False)
    if selection.ids:
        past = client.ads(selection.replace(owners=[]), _NAMES, limit=limit + 1, history=True)
        ads = chain(ads, past)
    ids = list(dict.fromkeys(map(id_of, islice(ads, limit + 1))))
    if selection.ids and not ids:
        named = ", ".join(selection.ids[:_MAX_IDS_SHOWN])
        matching = " matching" * bool(selection.constraint)
        raise UserError(
            f"no{matching} job {named} is in the queue or in history.", "`pyq` and `pyhistory` list the jobs."
        )
    is_cut = len(ids) > limit
    alike: dict[_Reason, list[str]] = {}
    for job, why in _with_provisioner_notes(client, client.reasons(ids[:limit], in_full=True)).items():
        if selection.ids or why.cause not in _NOTHING_WRONG:
            fixes = tuple(fix.replace(f" {job}", " \0", 1) for fix in why.fixes)
            alike.setdefault(_Reason(why.cause, tuple(why.details), fixes), []).append(job)
    if is_cut and not alike and _TROUBLED not in selection.constraint:
        # Running jobs filled the whole listing.
        print_reasons(client, narrowed(selection, _TROUBLED), limit)
        return
    texts = [
        _describe(why, jobs, ids if _takes_whole_clusters(selection) else []) for why, jobs in alike.items()
    ]
    print("\n\n".join(texts) or "No job is waiting or held.")
    if is_cut:
        print(f"\nThese are the first {limit} jobs. Name others by id, or raise -limit.")


def _with_provisioner_notes(client: ScheddClient, whys: dict[str, Explanation]) -> dict[str, Explanation]:
    """Add provisioners' notes. A job that waits for a provisioned machine needs no fix."""
    unmatched = [job for job, why in whys.items() if why.cause in _NO_MACHINE_WILL_DO]
    if not unmatched:
        return whys
    from pybatchd.jobs.services import provisioner_notes

    return whys | {
        job: whys[job].replace(details=[note, "", *whys[job].details], fixes=[])
        for job, note in provisioner_notes(client.target, unmatched).items()
    }


def _takes_whole_clusters(selection: Selection) -> bool:
    return not selection.constraint and not any("." in job for job in selection.ids)


def _describe(why: _Reason, jobs: list[str], of_whole_clusters: list[str]) -> str:
    more = f" and {len(jobs) - _MAX_IDS_SHOWN} more" if len(jobs) > _MAX_IDS_SHOWN else ""
    subject = f"Job{'s' * (len(jobs) > 1)} {', '.join(jobs[:_MAX_IDS_SHOWN])}{more}"
    lines = [f"{subject}: {_STATES.get(why.cause, 'idle')}", ""]
    for text in map(printable, why.details):
        is_laid_out = text.startswith(" ") or not text
        lines += (
            [text]
            if is_laid_out
            else textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
        )
    if why.fixes:
        targets = " ".join(_shortest_names(jobs, of_whole_clusters))
        lines += [
            "",
            "To fix it:",
            *(f"  {printable(fix.replace(chr(0), targets, 1))}" for fix in why.fixes),
        ]
    return "\n".join(lines)


def _shortest_names(jobs: list[str], of_whole_clusters: list[str]) -> list[str]:
    """Return the jobs' ids, with a cluster's id in place of its jobs if all of them are included."""
    if len(jobs) == 1 or not of_whole_clusters:
        return jobs
    mixed = {job.partition(".")[0] for job in set(of_whole_clusters).difference(jobs)}
    return list(
        dict.fromkeys(job if (cluster := job.partition(".")[0]) in mixed else cluster for job in jobs)
    )
