"""What a worker offers: which jobs it takes, for how long, and how much of its node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pybatchd.common.base.errors import UserError

# Job attributes that say how long it runs, in seconds. The first that a job has counts.
RUNTIME_ATTRIBUTES = ("EstimatedRuntime", "AllowedExecuteDuration", "AllowedJobDuration")
# The time that a worker is assumed to need from its start until it takes jobs.
_START_UP_S = 10
# The prefix of a borrowing's name, and so of its workers' names.
PARTY_PREFIX = "overflow-"
# The minimum time that a job needs, judging by a run that a worker's time limit cut short. A job that
# checkpoints resumes, so it needs none. The extra tenth keeps it off a worker with only a little more time.
SHOWN_RUNTIME = f"""ifThenElse(
    (TARGET.NumVacates ?: 0) > 0
    && regexp("@{PARTY_PREFIX}[0-9a-f]{{8}}-", TARGET.LastRemoteHost ?: "")
    && (TARGET.WhenToTransferOutput ?: "") != "ON_EXIT_OR_EVICT"
    && (TARGET.NumCkpts ?: 0) == 0,
    1.1 * (TARGET.LastRemoteWallClockTime ?: 0), 0)""".replace("\n", "")
SHOWN_RUNTIME_ATTRIBUTES = (
    "NumVacates",
    "LastRemoteHost",
    "WhenToTransferOutput",
    "NumCkpts",
    "LastRemoteWallClockTime",
)


class Resources(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: list[str]


def margin_s(time_limit_s: float) -> float:
    """Return how long before Slurm's limit a worker evicts its jobs. They get half of that to exit."""
    return min(max(time_limit_s / 10, 20), 300)


def longest_job_s(time_limit_s: float) -> int:
    return int(time_limit_s - margin_s(time_limit_s) - _START_UP_S)


def finishes_within(seconds: str) -> str:
    """Return a START clause for jobs that finish within `seconds`, which is an expression."""
    runtime = "0"
    for name in reversed(RUNTIME_ATTRIBUTES):
        runtime = f"ifThenElse(isInteger(TARGET.{name}) || isReal(TARGET.{name}), TARGET.{name}, {runtime})"
    return f"{runtime} <= {seconds} && {SHOWN_RUNTIME} <= {seconds}"


def granted(environment: Mapping[str, str], node_cpus: int, node_memory_mb: int) -> Resources:
    """Return the resources that Slurm granted, from the variables that sbatch sets."""

    def number(name: str) -> int | None:
        text = environment.get(name, "")
        return int(text) if text.isdecimal() else None

    cpus = number("SLURM_CPUS_ON_NODE")
    if not cpus:
        raise UserError("SLURM_CPUS_ON_NODE is not set, so this is not a job of Slurm's.")
    gpus = _granted_gpus(environment, number("SLURM_GPUS_ON_NODE"))
    if (memory_mb := number("SLURM_MEM_PER_NODE")) is not None:
        # --mem=0 asks for all of it.
        return Resources(cpus, memory_mb or node_memory_mb, gpus)
    memory_mb = (number("SLURM_MEM_PER_GPU") or 0) * len(gpus) or (number("SLURM_MEM_PER_CPU") or 0) * cpus
    # A cluster that does not count memory leaves each job the share that goes with its cores.
    return Resources(cpus, memory_mb or node_memory_mb * cpus // max(node_cpus, cpus), gpus)


def _granted_gpus(environment: Mapping[str, str], count: int | None) -> list[str]:
    """Return the GPU ids. Unless Slurm granted GPUs, CUDA_VISIBLE_DEVICES is only the submitter's."""
    if not (count or environment.get("SLURM_JOB_GPUS")):
        return []
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return [f"CUDA{each}" if each.isdecimal() else each for each in devices if each != "NoDevFiles"][:count]
