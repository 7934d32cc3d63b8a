"""Chooses a job's container runtime, and enters, pauses and removes its container. It runs in threads."""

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
from pybatchd.common.platform.shells import enter_namespaces
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.runs import RunEnded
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
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.runtimes.container_command import (
    ContainerCommand,
    network_of,
    on_docker_hub,
    registry_name,
)

# The runtime's own processes are measured with the job's.
_RUNTIME_OVERHEAD_KIB = 64 * 1024
# The exit codes with which a runtime fails to start a job, and the pattern of its error message.
_StartFailure = tuple[tuple[int, ...], str]
# With --init it is the init process, catatonit or tini, that fails to find or run the job's program.
_INIT_FAILURES: list[_StartFailure] = [
    ((1,), r"ERROR \(catatonit:\d+\): (failed to exec .*)"),
    ((1, 126, 127), r"\[FATAL tini \(\d+\)\] (exec .*)"),
]
_START_FAILURES: dict[str, list[_StartFailure]] = {
    APPTAINER: [((255,), r"(?:FATAL|ERROR) *: *(.*)")],
    PODMAN: [((125, 126, 127), r"Error: (.*)"), *_INIT_FAILURES],
    DOCKER: [((125, 126, 127), r"docker: (.*)"), *_INIT_FAILURES],
}


class JobContainer:
    """One job's container. Docker runs it in its daemon, and the others among the job's processes."""

    def __init__(
        self,
        spec: RunSpec,
        kind: ImageKind,
        runtimes: Mapping[str, Runtime],
        home: Home,
        limit_kib: int | None,
    ) -> None:
        """Choose the runtime. Raise OSError if the host has none for the image."""
        self._runtime = _choose_runtime(spec, kind, runtimes)
        self._spec, self._kind, self._limit_kib = spec, kind, limit_kib
        self._name = f"pybatchd-{spec.job_id}-{os.urandom(6).hex()}"
        self._variables = runtime_environment()
        at_once = ["--time=0", "--ignore"] if self._runtime.name == PODMAN else []
        removal = [*self._runtime.command, "rm", "--force", "--volumes", *at_once, self._name]
        self._cleanup = Cleanup(home, self._name, removal, self._variables)
        self._exists = self._is_up = False
        self._registry_name = self._find_image()

    @property
    def limit_kib(self) -> int | None:
        """The memory limit for the job's processes together with the runtime's."""
        return self._limit_kib and self._limit_kib + _RUNTIME_OVERHEAD_KIB

    @property
    def has_own_network(self) -> bool:
        return network_of(self._spec.job, self._runtime) != "host"

    def entry(self, runtime_pid: int, has_terminal: bool) -> tuple[list[str], dict[str, str]] | None:
        """Return the words and the environment that run a further command inside, or None until it is up."""
        if self._runtime.name == APPTAINER:
            return enter_namespaces(runtime_pid, "_CONDOR_JOB_IWD")
        self._is_up = self._is_up or self._run_verb("inspect", "--format={{.State.Running}}") == b"true"
        options = ["--interactive", *(["--tty", "--env=TERM"] if has_terminal else [])]
        if self._runtime.name == PODMAN:
            # Podman would look for its keys even in binary input.
            options.append("--detach-keys=")
        return (
            ([*self._runtime.command, "exec", *options, self._name], self._variables) if self._is_up else None
        )

    def wrap(self, plan: LaunchPlan, host: HostEnvironment, share: CpuShare, work_folder: str) -> LaunchPlan:
        """Return the plan that runs the job's command inside the container."""
        ours = os.stat(plan.scratch)
        user = f"{ours.st_uid}:{ours.st_gid}"
        run = ContainerCommand(
            self._spec,
            self._kind,
            self._runtime,
            plan,
            host,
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
        """Record how to remove the container, in case the starter dies while it exists."""
        if self._runtime.name != APPTAINER:
            self._exists = True
            self._cleanup.record()

    def freeze(self, frozen: bool) -> None:
        if self._runtime.name == DOCKER:
            self._run_verb("pause" if frozen else "unpause")

    def remove(self) -> bool:
        """Remove the container. Return whether Docker killed it for its memory."""
        if not self._exists:
            return False
        self._exists = self._is_up = False
        is_docker = self._runtime.name == DOCKER
        is_over_limit = is_docker and self._run_verb("inspect", "--format={{.State.OOMKilled}}") == b"true"
        self._cleanup.carry_out()
        return is_over_limit and self._limit_kib is not None

    def check_that_it_ran(self, report: RunEnded) -> None:
        """Raise HoldError if the exit code is the runtime's, and not the job's."""
        patterns = [
            pattern for codes, pattern in _START_FAILURES[self._runtime.name] if report.exit_code in codes
        ]
        if messages := [
            words for each in patterns for words in re.findall(f"(?m)^{each}", report.stderr_tail)
        ]:
            report.exit_code = None
            reason = (
                f"{self._runtime.name.capitalize()} could not start the job: {messages[-1].rstrip('. ')}. "
                "Correct the image or `executable`, and release the job."
            )
            raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)

    def _find_image(self) -> str:
        """Return the image's name. Podman gets a full one, since it does not default to Docker Hub."""
        name = registry_name(self._spec.job, self._kind)
        if name and self._runtime.name == PODMAN and on_docker_hub(name) != name:
            try:
                # An image that is on the host already, perhaps built there, keeps its short name.
                run_quietly([*self._runtime.command, "image", "exists", "--", name], self._variables)
            except (OSError, subprocess.SubprocessError):
                return on_docker_hub(name)
        return name

    def _run_verb(self, *words: str) -> bytes:
        try:
            return run_quietly([*self._runtime.command, *words, self._name], self._variables).strip()
        except (OSError, subprocess.SubprocessError):
            # The container has ended, or has yet to be made.
            return b""


def _choose_runtime(spec: RunSpec, kind: ImageKind, runtimes: Mapping[str, Runtime]) -> Runtime:
    working = spec.slot.string("ContainerRuntimes").split() if spec.slot else []
    for name in working:
        if name in runtimes and kind in KINDS[name] and (runtime := runtimes[name].located()):
            return runtime
    raise OSError(errno.ENOENT, "no container runtime on this host can run its image")
