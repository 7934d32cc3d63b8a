"""Helpers for job ads, and the type that keeps a queued job's ad from being written by accident."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from pybatchd.common.classad import ClassAd, Expr, unparse
from pybatchd.common.job.clauses import clauses_of
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.job.outcome import JobState, state_of

HOLD_ATTRIBUTES = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
# What we require of every node's machine. An edit of Requirements would make unlike nodes alike.
NODE_REQUIREMENTS = "NodeRequirements"
_HOLD_NAMES = {code.value: code.name.title().replace("_", "") for code in HoldCode if code}

if TYPE_CHECKING:

    class ReadOnlyAd(ClassAd):
        """A plain ClassAd at run time. The type checker refuses the methods that change it."""

        __setitem__ = __delitem__ = pop = update = None  # type: ignore[assignment]


def read_only(ad: ClassAd) -> ReadOnlyAd:
    return cast("ReadOnlyAd", ad)


def outcome_of(ad: ClassAd) -> JobState:
    """Return `state_of` a job that has ended. It takes a short cut for the usual job, which exited with 0."""
    own = ad.stored
    has_exited_with_0 = own.get("JobStatus") == JobStatus.COMPLETED and own.get("ExitCode") == 0
    if has_exited_with_0 and own.get("ExitBySignal") is False and not ad.find("jobsuccessexitcode"):
        return JobState.SUCCEEDED
    return state_of(ad)


def add_to(ad: ClassAd, counter: str, amount: float = 1) -> None:
    """Add to a counter. It starts afresh if a user has edited it into something that is no number."""
    total = ad.get(counter)
    ad[counter] = total + amount if isinstance(total, int | float) and abs(total) < 2**62 else amount


def count_hold(ad: ClassAd, code: int) -> None:
    add_to(ad, "NumHolds")
    earlier = ad.evaluate("NumHoldsByReason")
    counts = ClassAd(earlier.own() if isinstance(earlier, ClassAd) else {})
    reason = _HOLD_NAMES.get(code, "Unspecified")
    counts[reason] = min(counts.integer(reason), 2**62) + 1
    ad["NumHoldsByReason"] = Expr(unparse(counts))


def require_also(ad: ClassAd, clause: str, marker: str) -> None:
    """Add the clause to the job's Requirements, unless they read its `marker` attribute already."""
    add_clause(ad, NODE_REQUIREMENTS if is_parallel(ad) else "Requirements", clause, marker)


def add_clause(ad: ClassAd, name: str, clause: str, marker: str) -> None:
    requirements = unparse(ad[name]) if name in ad else "true"
    if marker.lower() not in requirements.lower():
        # Needless brackets would make `clauses_of` mistake the clauses that the submit added for the user's.
        is_bare = any(each.is_added for each in clauses_of(Expr(requirements)))
        ad[name] = Expr(f"{requirements if is_bare else f'({requirements})'} && {clause}")
