"""Says how many slots a waiting parallel job has of how many, and what keeps it from the rest."""

from __future__ import annotations

from collections.abc import Callable

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.matching.node_placement import Placement, suitable_machines
from pybatchd.daemons.negotiator.matching.round_state import RoundState


def explain_parallel(
    job: Autocluster,
    state: RoundState,
    kept: int | None,
    explain_kind: Callable[[Autocluster], UnmatchedReason],
    refusals_of: Callable[[Autocluster], tuple[list[str], bool]],
) -> UnmatchedReason:
    """`kept` counts the slots that are withheld for the job, if any are.

    `refusals_of` lists the machines that fit a kind of node and refuse it, and says whether that will last.
    """
    total = sum(kind.idle for kind in job.node_kinds)
    matched = total - sum(max(state.wanted(kind), 0) for kind in job.node_kinds)
    now = Placement(state, job)
    has = matched + (len(now.proposals) if kept is None else kept)
    counts = f"has {has} of {total} slots"
    headline = f"It {counts}, and its nodes start only when it has all."
    if matched == total:
        return UnmatchedReason(Cause.MATCHED, f"{counts}, about to start", [headline])
    ever = Placement(state, job, None)
    if (kind := ever.unplaced) and not suitable_machines(state, kind):
        reason = explain_kind(kind)
        # An edit would apply to the other kinds of node too.
        edits = reason.edits if len(job.node_kinds) == 1 else {}
        details = [headline, f"No machine takes {kind.idle} of its nodes.", *reason.details]
        return reason.replace(brief=f"{counts}: {reason.brief}", details=details, edits=edits)
    if kind:
        cause, what = _obstacle(ever)
        refusals, is_lasting = refusals_of(kind)
        brief = f"{counts}: {what} has room for only {len(ever.proposals)}"
        advice = f"Even when idle, {what} has room for only {len(ever.proposals)} of its nodes."
        details = [headline, advice, "Lower machine_count, or what each node requests.", *refusals]
        return UnmatchedReason(cause or Cause.NO_FIT, brief, details, is_hopeless=is_lasting)
    cause, what = _obstacle(now)
    if not job.reservation:
        next_step = "It takes free slots in its turn. Room is made for each user's first parallel job."
    elif kept is None:
        next_step = "Room is being made. Small jobs may use free slots until the older jobs in its way end."
    else:
        next_step = "Room is being made. Free slots are kept for it, and it gets the rest as their jobs end."
    details = [headline, f"Other jobs use the rest of {what}.", next_step]
    return UnmatchedReason(cause or Cause.BUSY, f"{counts}: {what} is in use", details)


def _obstacle(placement: Placement) -> tuple[Cause | None, str]:
    if placement.limit:
        return Cause.LIMIT, f"the concurrency limit {placement.limit[:80]}"
    if placement.group:
        return Cause.QUOTA, f"the quota of group {placement.group}"
    return None, "the pool"
