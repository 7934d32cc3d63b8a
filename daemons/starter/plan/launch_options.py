"""The settings in a job's ad that the starter acts on. Most often a whole kind of job shares them."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.job.images import ImageKind, image_kind
from pybatchd.common.job.nodes import has_own_program
from pybatchd.common.platform.job_process import CpuShare
from pybatchd.daemons.starter.plan.cpu_share import CpuSettings
from pybatchd.daemons.starter.run_spec import RunSpec

# Every attribute that `_read` looks at.
_ATTRIBUTES = (
    *("ContainerImage", "DockerImage", "WantDocker", "NumCkpts", "InputFromClient"),
    *("StreamOut", "StreamErr", "StackSize", "CoreSize", "JobSuccessExitCode"),
    *("SuccessCheckpointExitCode", "SuccessCheckpointExitSignal"),
    *("InteractiveJob", "JobUniverse", "Node", "ParallelStart"),
)


class LaunchOptions(NamedTuple):
    image: ImageKind | None
    cpu_share: CpuShare
    has_checkpoint: bool
    may_checkpoint: bool
    takes_input_from_client: bool
    is_interactive: bool
    # Whether a placeholder holds the slot, and the executable does not run.
    is_placeholder: bool
    streams_output: bool
    streams_error: bool
    # The soft limits that the job states, in bytes.
    limits: dict[str, int]
    success_code: int


def launch_options(spec: RunSpec, cpu: CpuSettings) -> LaunchOptions:
    return spec.shared(LaunchOptions, _ATTRIBUTES, _read, spec, cpu)


def _read(spec: RunSpec, cpu: CpuSettings) -> LaunchOptions:
    job = spec.job
    sizes = {"stack": job.integer("StackSize"), "core": job.integer("CoreSize")}
    return LaunchOptions(
        image_kind(job),
        cpu.share_for(spec.slot),
        job.integer("NumCkpts") > 0,
        "SuccessCheckpointExitCode" in job or "SuccessCheckpointExitSignal" in job,
        job.boolean("InputFromClient"),
        job.boolean("InteractiveJob"),
        job.boolean("InteractiveJob") or not has_own_program(job),
        job.boolean("StreamOut"),
        job.boolean("StreamErr"),
        # As in HTCondor, a size of 0 states no limit.
        {name: size for name, size in sizes.items() if size},
        job.integer("JobSuccessExitCode", 0),
    )
