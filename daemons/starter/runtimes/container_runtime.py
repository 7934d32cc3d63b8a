"""What a job in an image needs besides its command line. The methods block, so they run in threads."""

from __future__ import annotations

import errno
import os
import re
import subprocess
from collections.abc import Mapping

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.images import ImageKind
from pybatchd.common.platform.cleanups import Cleanup, run_quietly
from pybatchd.common.platform.host import detected_memory_mb
from pybatchd.common.platform.job_process import CpuShare
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.runs import RunEnded, StartRun
from pybatchd.common.transfer.errors import HoldError
from pybatchd.daemons.runtime.container_runtimes import (
    APPTAINER,
    DOCKER,
    KINDS,
    PODMAN,
    Runtime,
    runtime_environment,
)
from pybatchd.daemons.starter.plan.environment import HostEnvironment
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan
from pybatchd.daemons.starter.runtimes.container_command import ContainerCommand, on_docker_hub, registry_name

# The runtime's own processes are measured with the job's.
_ALLOWANCE_KIB = 64 * 1024
# The exit codes with which each runtime gives up, and how it begins to say why.
_Refusal = tuple[tuple[int, ...], str]
# With --init it is the init process, catatonit or tini, that fails to find or run the job's program.
_INIT_REFUSALS: list[_Refusal] = [
    ((1,), r"ERROR \(catatonit:\d+\): (failed to exec .*)"),
    ((1, 126, 127), r"\[FATAL tini \(\d+\)\] (exec .*)"),
]
_REFUSALS: dict[str, list[_Refusal]] = {
    APPTAINER: [((255,), r"(?:FATAL|ERROR) *: *(.*)")],
    PODMAN: [((125, 126, 127), r"Error: (.*)"), *_INIT_REFUSALS],
    DOCKER: [((125, 126, 127), r"docker: (.*)"), *_INIT_REFUSALS],
}


class JobContainer:
    """Apptainer's and Podman's containers are among the job's processes. Docker's belong to its daemon."""

    def __init__(
        self,
        start: StartRun,
        kind: ImageKind,
        runtimes: Mapping[str, Runtime],
        home: Home,
        limit_kib: int | None,
    ) -> None:
        """Raises OSError if the host has no runtime for the image."""
        self._runtime = _choose_runtime(start, kind, runtimes)
        self._start, self._kind, self._limit_kib = start, kind, limit_kib
        self._name = f"pybatchd-{start.job_id}-{os.urandom(6).hex()}"
        self._variables = runtime_environment()
        at_once = ["--time=0", "--ignore"] if self._runtime.name == PODMAN else []
        removal = [*self._runtime.command, "rm", "--force", "--volumes", *at_once, self._name]
        self._cleanup = Cleanup(home, self._name, removal, self._variables)
        self._exists = False
        self._registry_name = self._find_image()

    @property
    def limit_kib(self) -> int | None:
        """For the processes that we start."""
        return self._limit_kib and self._limit_kib + _ALLOWANCE_KIB

    def wrap(
        self, plan: LaunchPlan, surroundings: HostEnvironment, share: CpuShare, work_folder: str
    ) -> LaunchPlan:
        ours = os.stat(plan.scratch)
        user = f"{ours.st_uid}:{ours.st_gid}"
        run = ContainerCommand(
            self._start,
            self._kind,
            self._runtime,
            plan,
            surroundings,
            self._name,
            user,
            self._limit_kib,
            self._registry_name,
            share,
            work_folder,
            # Shared memory counts towards the job's limit, so its size need not be a second limit.
            shared_memory_mb=detected_memory_mb(),
        )
        return run.wrapped(self._variables)

    def prepare(self) -> None:
        if self._runtime.name != APPTAINER:
            self._exists = True
            self._cleanup.promise()

    def freeze(self, frozen: bool) -> None:
        if self._runtime.name == DOCKER:
            self._ask("pause" if frozen else "unpause")

    def remove(self) -> bool:
        """Gives whether Docker killed the container for its memory."""
        if not self._exists:
            return False
        self._exists = False
        is_docker = self._runtime.name == DOCKER
        is_over_limit = is_docker and self._ask("inspect", "--format={{.State.OOMKilled}}") == b"true"
        self._cleanup.carry_out()
        return is_over_limit and self._limit_kib is not None

    def check_that_it_ran(self, report: RunEnded) -> None:
        """Raises HoldError if the exit code is the runtime's, and not the job's."""
        patterns = [pattern for codes, pattern in _REFUSALS[self._runtime.name] if report.exit_code in codes]
        if said := [words for each in patterns for words in re.findall(f"(?m)^{each}", report.stderr_tail)]:
            report.exit_code = None
            reason = (
                f"{self._runtime.name.capitalize()} could not start the job: {said[-1].rstrip('. ')}. "
                "Correct the image or `executable`, and release the job."
            )
            raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)

    def _find_image(self) -> str:
        """Podman would look for a name without a registry only in those that the host has configured."""
        name = registry_name(self._start.job, self._kind)
        if name and self._runtime.name == PODMAN and on_docker_hub(name) != name:
            try:
                # An image that is on the host already, perhaps built there, keeps its short name.
                run_quietly([*self._runtime.command, "image", "exists", "--", name], self._variables)
            except (OSError, subprocess.SubprocessError):
                return on_docker_hub(name)
        return name

    def _ask(self, *words: str) -> bytes:
        try:
            return run_quietly([*self._runtime.command, *words, self._name], self._variables).strip()
        except (OSError, subprocess.SubprocessError):
            # The container has ended, or has yet to be made.
            return b""


def _choose_runtime(start: StartRun, kind: ImageKind, runtimes: Mapping[str, Runtime]) -> Runtime:
    working = start.slot.string("ContainerRuntimes").split() if start.slot else []
    for name in working:
        if name in runtimes and kind in KINDS[name] and (runtime := runtimes[name].located()):
            return runtime
    raise OSError(errno.ENOENT, "no container runtime on this host can run its image")
