"""Turns the ad of a job that has ended back into one that can be submitted."""

from __future__ import annotations

import re

from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.job.clauses import clauses_of, joined
from pybatchd.common.job.cron import has_cron
from pybatchd.common.submit.attribute_names import RECORDED_ATTRIBUTES

_RECORDED = frozenset(map(str.lower, RECORDED_ATTRIBUTES))
# The schedd adds clauses that read these, to keep a job off the hosts where it failed.
_AVOIDING = frozenset(("avoidedmachines", "fulldiskhosts", "startfailedhosts"))
_IDS = frozenset(("clusterid", "procid"))
_STRING_OR_ID = re.compile(r""""(?:\\.|[^"\\])*"|(?<![\w.])(?:my\.)?(clusterid|procid)\b""", re.IGNORECASE)


def as_new(ended: ClassAd, now: float) -> ClassAd:
    """Return the attributes that the job was submitted with, as edited since, and the row that it reruns."""
    job = ClassAd(
        {name: _with_old_ids(value, ended) for name, value in ended.items() if not _is_record(name.lower())}
    )
    job["RerunOfCluster"] = ended.integer("RerunOfCluster", ended.integer("ClusterId"))
    job["RerunOfProc"] = ended.integer("RerunOfProc", ended.integer("ProcId"))
    if isinstance(requirements := job.get("Requirements"), Expr) and requirements.references & _AVOIDING:
        clauses = clauses_of(requirements)
        job["Requirements"] = joined([each for each in clauses if not Expr(str(each)).references & _AVOIDING])
    if "JobAfterMet" in ended:
        job.pop("JobAfter")
        job.pop("JobAfterAny")
    if has_cron(job):
        job.pop("DeferralTime")
    elif job.number("DeferralTime", now=now) <= now:
        job.pop("DeferralTime")
        job.pop("DeferralWindow")
    if job.number("TimerRemove", now=now) <= now:
        job.pop("TimerRemove")
    # All of a rerun's jobs are materialized at once, so only max_running can still keep to this limit.
    if (limit := job.integer("JobMaterializeLimit")) > 0 and "JobMaxRunning" not in job:
        job["JobMaxRunning"] = limit
    return job


def _with_old_ids(value: Attribute, ended: ClassAd) -> Attribute:
    """Write the job's ids into an expression or a `$$([...])` that reads them, since the rerun's differ."""

    def filled_in(text: str) -> str:
        return _STRING_OR_ID.sub(lambda found: str(ended.integer(found[1])) if found[1] else found[0], text)

    if isinstance(value, Expr) and "id" in value.text.lower() and value.references & _IDS:
        return Expr(filled_in(value.text))
    if isinstance(value, str) and "$$([" in value:
        first, *others = value.split("$$([")
        parts = (each.partition("])") for each in others)
        return "$$([".join([first, *(filled_in(inner) + end + rest for inner, end, rest in parts)])
    return value


def _is_record(key: str) -> bool:
    return key in _RECORDED or key.endswith("provisioned") or key.startswith("match_")
