"""`pyq -why`: prints each job's explanation and the commands that fix it, once for jobs that share them."""

from __future__ import annotations

import textwrap
from functools import partial
from itertools import chain

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.explain import Explanation
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.jobs.selection import narrowed
from pybatchd.terminal.display import printable

_USUAL_LIMIT = 1000
_MAX_IDS_SHOWN = 5
_WRAPPER = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
_NAMES = ["ClusterId", "ProcId", "DAG_NodesFailed"]
_NOTHING_WRONG = (Cause.RUNNING, Cause.COMPLETED)
_NO_MACHINE_WILL_DO = (Cause.NO_MACHINES, Cause.NO_FIT, Cause.REFUSED)
_TROUBLED = "(JobStatus != 2 && JobStatus != 4) || JobDisconnectedDate =!= undefined"
_STATES: dict[str, str] = {
    **{cause: cause.value for cause in (Cause.HELD, Cause.FAILED, Cause.REMOVED, Cause.SUSPENDED)},
    Cause.RERUN: "queued again",
    **{cause: cause.value for cause in _NOTHING_WRONG},
    Cause.DAG_THROTTLE: "running",
    Cause.DISCONNECTED: "out of contact",
}


def print_reasons(
    client: ScheddClient, selection: Selection, limit: int | None, *, only_troubled: bool = False
) -> None:
    """Explain the selected jobs. History is searched only for jobs that are named by id."""
    limit = _USUAL_LIMIT if limit is None else limit
    ads = client.ads(selection, _NAMES, limit=limit + 1, with_scripts=False)
    if selection.ids:
        # The failures come first, so that a large cluster's successes do not crowd them out.
        past = partial(client.ads, selection.replace(owners=[]), _NAMES, limit=limit + 1, history=True)
        ads = chain(past(only_failed=True), ads, past())
    by_id: dict[str, ClassAd] = {}
    for ad in ads:
        by_id[id_of(ad)] = ad
        if len(by_id) > limit:
            break
    ids = list(by_id)
    if selection.ids and not ids:
        named = ", ".join(selection.ids[:_MAX_IDS_SHOWN])
        matching = " matching" * bool(selection.constraint)
        raise UserError(
            f"no{matching} job {named} is in the queue or in history.", "`pyq` and `pyhistory` list the jobs."
        )
    is_cut = len(ids) > limit
    alike: dict[object, list[Explanation]] = {}
    for job, why in _with_provisioner_notes(client, client.reasons(ids[:limit], in_full=True)).items():
        nodes = _failed_nodes(client, by_id[job]) if why.cause is not Cause.RERUN else []
        why.details += nodes
        if selection.ids or nodes or why.cause not in _NOTHING_WRONG:
            key = why.likeness if why.likeness and not nodes else (*why.details, *_fixes_for(why, ""))
            alike.setdefault((why.cause, key), []).append(why)
    if is_cut and not alike and not only_troubled:
        # Running jobs filled the whole listing.
        print_reasons(client, narrowed(selection, _TROUBLED), limit, only_troubled=True)
        return
    texts = [_describe(whys, ids if _takes_whole_clusters(selection) else []) for whys in alike.values()]
    print("\n\n".join(texts) or "No job is waiting or held.")
    if is_cut:
        print(f"\nThese are the first {limit} jobs. Name others by id, or raise -limit.")


def _failed_nodes(client: ScheddClient, job: ClassAd) -> list[str]:
    if not job.integer("DAG_NodesFailed"):
        return []
    from pybatchd.common.pool.failed_nodes import failure_lines

    return failure_lines(client.ask, job.integer("ClusterId"))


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


def _describe(whys: list[Explanation], of_whole_clusters: list[str]) -> str:
    """Describe jobs that are alike."""
    whys = sorted(whys, key=lambda each: tuple(map(int, each.job.split("."))))
    why, jobs = whys[0], [each.job for each in whys]
    # Where a fix raises a request, the largest amount serves them all.
    largest = max(whys, key=lambda each: (len(str(fixes := _fixes_for(each, ""))), fixes))
    more = f" and {len(jobs) - _MAX_IDS_SHOWN} more" if len(jobs) > _MAX_IDS_SHOWN else ""
    subject = f"Job{'s' * (len(jobs) > 1)} {', '.join(jobs[:_MAX_IDS_SHOWN])}{more}"
    lines = [f"{subject}: {_STATES.get(why.cause, 'idle')}", ""]
    if any(each.details != why.details for each in whys):
        lines.append(f"They have the same cause. This is job {why.job}:")
    for text in map(printable, why.details):
        is_laid_out = text.startswith(" ") or not text
        lines += [text] if is_laid_out else _WRAPPER.wrap(text)
    if largest.fixes:
        if why.cause is Cause.FAILED and of_whole_clusters:
            # Given a cluster, pyrerun takes only its failed jobs.
            jobs = list(dict.fromkeys(job.partition(".")[0] for job in jobs))
            of_whole_clusters = []
        targets = " ".join(_shortest_names(jobs, of_whole_clusters))
        lines += ["", "To fix it:", *(f"  {printable(fix)}" for fix in _fixes_for(largest, targets))]
    return "\n".join(lines)


def _fixes_for(why: Explanation, jobs: str) -> list[str]:
    """Return the job's fixes, with these jobs in place of its id."""
    commands = (fix.split(" ") for fix in why.fixes)
    return [" ".join([name, jobs if first == why.job else first, *rest]) for name, first, *rest in commands]


def _shortest_names(jobs: list[str], of_whole_clusters: list[str]) -> list[str]:
    """Return the jobs' ids, with a cluster's id in place of its jobs if all of them are included."""
    if len(jobs) == 1 or not of_whole_clusters:
        return jobs
    mixed = {job.partition(".")[0] for job in set(of_whole_clusters).difference(jobs)}
    return list(
        dict.fromkeys(job if (cluster := job.partition(".")[0]) in mixed else cluster for job in jobs)
    )
