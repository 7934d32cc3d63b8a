"""A job's ad after an edit: the new values are checked, and what a submit derives from them follows."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ERROR, ClassAd, Expr, referenced_closure, unparse
from pybatchd.common.job.clauses import clauses_of, joined
from pybatchd.common.job.cron import CRON_RANGES
from pybatchd.common.job.plugin_needs import (
    PLUGIN_SLOT_NAMES,
    URL_ATTRIBUTES,
    WANTED_METHODS,
    plugin_clauses,
    wanted_methods,
)
from pybatchd.common.protocol.messages.queue import EditJobs
from pybatchd.daemons.schedd.model import JobRange, QueueEntry
from pybatchd.daemons.schedd.model.job_ads import require_also
from pybatchd.daemons.schedd.requests.dag_priority import moved
from pybatchd.daemons.schedd.requests.edit_effects import DAG_LIMITS

_TEXTS = frozenset(
    "cmd args arguments env environment iwd in out err userlog jobbatchname transferinput transferoutput"
    " transferoutputremaps shouldtransferfiles whentotransferoutput accountinggroup notifyuser"
    " containerimage dockerimage".split()
)
_NOT_TEXTS = frozenset(
    "requirements rank jobprio requestcpus requestmemory requestdisk requestgpus jobmaxretries periodichold"
    " periodicrelease periodicremove periodicvacate onexithold onexitremove leavejobinqueue"
    " allowedjobduration allowedexecuteduration deferraltime timerremove".split()
)
_STANDARD_REQUESTS = ("requestcpus", "requestmemory", "requestdisk")
_ENOUGH_GPUS = "(countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs)"
_RETRIES_ARE_OVER = "NumJobCompletions > JobMaxRetries || ExitCode =?= "


def as_edited(job: QueueEntry, request: EditJobs) -> ClassAd:
    """Return an edited copy of the job's ad. Raise UserError for a value of the wrong type."""
    ad, changes = job.ad.copy(), request.changes
    ad.update(changes)
    _check_types(job, ad, changes)
    if "RequestMemory" in changes and "MemoryIsDefault" in ad:
        ad["MemoryIsDefault"] = False
    if any(name in changes for name in CRON_RANGES):
        # The next start time must be worked out again, which happens only for a job that has a window.
        ad.pop("DeferralTime")
        ad["DeferralWindow"] = ad.get("DeferralWindow") or 0
    if "requirements" in request.keywords and "Requirements" in job.ad:
        added = [clause for clause in clauses_of(job.ad["Requirements"]) if clause.is_added]
        ad["Requirements"] = joined([*clauses_of(ad["Requirements"]), *added])
    if job.universe.takes_slots and "Requirements" in ad:
        _require_resources(ad, changes)
        if any(name in changes for name in URL_ATTRIBUTES):
            _require_plugins(ad, job.ad)
    if "JobMaxRetries" in changes or "JobSuccessExitCode" in changes or "on_exit_remove" in request.keywords:
        _apply_max_retries(ad)
    if request.priority_step:
        ad["JobPrio"] = moved(ad.integer("JobPrio"), request.priority_step)
    return ad


def _require_resources(ad: ClassAd, changes: ClassAd) -> None:
    """Keep Requirements in step with requests for GPUs and custom resources.

    A slot that lacks such a resource does not advertise it, so only a clause keeps the job off that slot.
    """
    for name, amount in changes.items():
        key, resource = name.lower(), name[len("Request") :]
        if not key.startswith("request") or key in _STANDARD_REQUESTS or type(amount) is not int:
            continue
        if amount:
            require_also(ad, f"(TARGET.{resource} >= {name})", name)
        else:
            clauses = clauses_of(ad["Requirements"])
            kept = [each for each in clauses if not (each.is_added and key in Expr(str(each)).references)]
            ad["Requirements"] = joined(kept)
    if (
        ("RequireGPUs" in changes or "RequestGPUs" in changes)
        and "RequireGPUs" in ad
        and ad.get("RequestGPUs")
    ):
        require_also(ad, _ENOUGH_GPUS, "RequireGPUs")


def _require_plugins(ad: ClassAd, before: ClassAd) -> None:
    """Keep Requirements in step with the methods of the job's URLs."""
    if (wanted := wanted_methods(ad.string)) != ad.string(WANTED_METHODS):
        ad[WANTED_METHODS] = wanted
    if list(plugin_clauses(ad, frozenset())) == list(plugin_clauses(before, frozenset())):
        return
    clauses = clauses_of(ad["Requirements"])
    # As at a submit, `+Requirements` gets no clauses.
    if any(each.is_added for each in clauses):
        kept = joined(
            [c for c in clauses if not (c.is_added and PLUGIN_SLOT_NAMES & Expr(str(c)).references)]
        )
        ad["Requirements"] = Expr(" && ".join([kept.text, *plugin_clauses(ad, kept.references)]))


def _apply_max_retries(ad: ClassAd) -> None:
    """Write max_retries into OnExitRemove, through which it acts, as a submit does."""
    if "JobMaxRetries" not in ad:
        return
    stated = ad.get("OnExitRemove")
    rule = _RETRIES_ARE_OVER + ("JobSuccessExitCode" if "JobSuccessExitCode" in ad else "0")
    if stated is None or stated is True:
        ad["OnExitRemove"] = Expr(rule)
    elif "jobmaxretries" not in referenced_closure(ad, ["OnExitRemove"]):
        ad["OnExitRemove"] = Expr(f"{rule} || ({unparse(stated)})")
    else:
        ad["OnExitRemove"] = Expr(unparse(stated).replace(f"{_RETRIES_ARE_OVER}0", rule, 1))


def _check_types(job: QueueEntry, ad: ClassAd, changes: ClassAd) -> None:
    for name, given in changes.items():
        key = name.lower()
        if key in DAG_LIMITS and not (type(given) is int and given >= 0):
            raise UserError(f"{name} must be a whole number of 0 or more.", "0 means no limit.")
        if key == "jobmaxrunning" and type(given) is not int:
            raise UserError(f"{name} must be a whole number.", "For no cap, set max_running to none.")
        if isinstance(job, JobRange) and isinstance(given, Expr) and job.differs_in(given.references):
            continue
        if key in _TEXTS and not isinstance(ad.evaluate(name), str):
            raise UserError(
                f"{name} must be text, which {unparse(given)[:80]} is not.",
                """Put it in double quotes that the shell leaves alone, as in '"two words"'.""",
            )
        if key in _NOT_TEXTS and (isinstance(value := ad.evaluate(name), str) or value is ERROR):
            raise UserError(
                f"{name} must be a number or a condition, which {unparse(given)[:80]} is not.",
                "Write it without quotes around the whole.",
            )
