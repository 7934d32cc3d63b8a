"""What a job needs on a machine where only some GPUs meet its `require_gpus`."""

from __future__ import annotations

from collections.abc import Mapping

from pybatchd.common.job.gpus import GPUS
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult, RepresentativeJob
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot
from pybatchd.daemons.negotiator.matching.round_state import Machine


def need_and_holdings(
    job: RepresentativeJob, machine: Machine, when_empty: MatchResult, wall: float
) -> tuple[Amounts, dict[Slot, Mapping[str, float]]]:
    """Return what must be free on the machine for the job, and how much of that each claim holds."""
    need = when_empty.takes
    if not (need.get(GPUS) and machine.slot.is_partitionable and "RequireGPUs" in job.ad):
        return need, {claim: claim.amounts for claim in machine.claims}
    unsuitable = max(machine.free[GPUS] - job.suitable_gpus(machine.slot, wall), 0)
    return (
        need | {GPUS: need[GPUS] + unsuitable},
        {claim: claim.amounts | {GPUS: job.suitable_gpus(claim, wall)} for claim in machine.claims},
    )
