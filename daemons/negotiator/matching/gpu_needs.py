"""Counting the room on a host for a job that only some of its GPUs suit."""

from __future__ import annotations

from collections.abc import Mapping

from pybatchd.common.job.gpus import GPUS
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult, RepresentativeJob
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot
from pybatchd.daemons.negotiator.matching.round_state import Host


def need_and_holdings(
    kind: RepresentativeJob, host: Host, when_empty: MatchResult, wall: float
) -> tuple[Amounts, dict[Slot, Mapping[str, float]]]:
    """What must be free on the host for the job, and how much of that each claim holds."""
    need = when_empty.takes
    if not (need.get(GPUS) and host.slot.is_partitionable and "RequireGPUs" in kind.ad):
        return need, {claim: claim.amounts for claim in host.claims}
    unsuitable = max(host.free[GPUS] - kind.suitable_gpus(host.slot, wall), 0)
    return (
        need | {GPUS: need[GPUS] + unsuitable},
        {claim: claim.amounts | {GPUS: kind.suitable_gpus(claim, wall)} for claim in host.claims},
    )
