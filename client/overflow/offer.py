"""What a worker offers: which jobs it takes, for how long, and how much of its node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pybatchd.common.base.errors import UserError

# Job attributes that say how long it runs, in seconds. The first that a job has counts.
RUNTIME_ATTRIBUTES = ("EstimatedRuntime", "AllowedExecuteDuration", "AllowedJobDuration")
# What a worker is taken to need from its start until it takes jobs.
_START_UP_S = 10
# A borrowing's name, with which the names of its workers start.
PARTY_PREFIX = "overflow-"
# The least time that a job needs, going by a run that a worker cut short. A job that saves its state
# goes on from there, so it needs none. The tenth keeps it from trying a worker that starts a little faster.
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
    """How long before Slurm's limit a worker gives its jobs back. They get half of that to stop."""
    return min(max(time_limit_s / 10, 20), 300)


def longest_job_s(time_limit_s: float) -> int:
    return int(time_limit_s - margin_s(time_limit_s) - _START_UP_S)


def finishes_within(seconds: str) -> str:
    """A clause for a slot, given an expression for the time that it has."""
    runtime = "0"
    for name in reversed(RUNTIME_ATTRIBUTES):
        runtime = f"ifThenElse(isInteger(TARGET.{name}) || isReal(TARGET.{name}), TARGET.{name}, {runtime})"
    return f"{runtime} <= {seconds} && {SHOWN_RUNTIME} <= {seconds}"


def granted(environment: Mapping[str, str], node_cpus: int, node_memory_mb: int) -> Resources:
    """From the variables that sbatch sets."""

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
    """Without one of Slurm's own variables, CUDA_VISIBLE_DEVICES was only inherited from the submitter."""
    if not (count or environment.get("SLURM_JOB_GPUS")):
        return []
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return [f"CUDA{each}" if each.isdecimal() else each for each in devices if each != "NoDevFiles"][:count]
