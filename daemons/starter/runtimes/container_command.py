"""Builds the command line that runs a job in its container image. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.files import split_file_list
from pybatchd.common.job.images import DOCKER_SCHEME, REGISTRY_SCHEMES, ImageKind
from pybatchd.common.platform.job_process import CpuShare, cores_at
from pybatchd.common.platform.shells import PLACEHOLDER
from pybatchd.common.transfer import names
from pybatchd.daemons.runtime.container_runtimes import (
    APPTAINER,
    DOCKER,
    RUN_OPTIONS,
    Runtime,
    csv_field,
    mount_option,
    options_attribute,
    steers_runtime,
)
from pybatchd.daemons.starter.plan.environment import (
    NO_GPU,
    NVIDIA_DEVICES,
    VISIBLE_GPUS,
    HostEnvironment,
    JobFolders,
    make_environment,
)
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan, job_folders
from pybatchd.daemons.starter.run_spec import RunSpec

_MARK_VARIABLE = "PYBATCHD_CONTAINER"


def registry_name(job: ClassAd, kind: ImageKind) -> str:
    """Return the name of the job's Docker image without its scheme, or "" for another kind of image."""
    if kind not in (ImageKind.DOCKER_UNIVERSE, ImageKind.DOCKER_URL):
        return ""
    return (job.string("DockerImage") or job.string("ContainerImage")).removeprefix(DOCKER_SCHEME)


def network_of(job: ClassAd, runtime: Runtime) -> str:
    """Return the kind of network that the job's container has."""
    wanted = job.string("DockerNetworkType")
    if runtime.name == APPTAINER:
        return "none" if wanted == "none" else "host"
    # Podman's own networks need helpers that a host may lack.
    return wanted or ("nat" if runtime.name == DOCKER else "host")


def on_docker_hub(name: str) -> str:
    """Add Docker Hub to a name that has no registry, by the rule that Docker uses."""
    first, slash, _ = name.partition("/")
    has_registry = slash and (first == "localhost" or "." in first or ":" in first)
    return name if has_registry else f"docker.io/{name}"


@attrs.frozen
class ContainerCommand:
    """Everything that decides the runtime's command line for one run."""

    spec: RunSpec
    kind: ImageKind
    runtime: Runtime
    # How the job would run on the host.
    plan: LaunchPlan
    host: HostEnvironment
    # The container's name, which is unique on the host.
    name: str
    # `uid:gid`
    user: str
    memory_limit_kib: int | None
    # This is empty unless the image is a Docker image.
    registry_name: str
    cpu_share: CpuShare
    # An empty folder beside the job's own, in which Apptainer keeps /tmp and /var/tmp.
    work_folder: str
    shared_memory_mb: int

    def wrapped(self, runtime_variables: Mapping[str, str]) -> LaunchPlan:
        """Return the job's plan with the runtime's command and environment in place of the job's."""
        variables = make_environment(self.spec, self._folders, self.host, is_in_image=True)
        describe = self._for_apptainer if self.runtime.name == APPTAINER else self._for_docker_or_podman
        arguments, passed = describe(variables)
        return self.plan._replace(
            arguments=[*self.runtime.command, *arguments],
            environment={**passed, **runtime_variables},
            # This is where the runtime says why it cannot start the job.
            stderr=self.plan.stderr or paths.resolve(self.plan.scratch, names.STDERR),
        )

    @property
    def _folders(self) -> JobFolders:
        """Where the job starts and where its scratch folder is, as the container sees them."""
        return job_folders(self.spec.job, *self._mount_points, self.host)

    @property
    def _is_interactive(self) -> bool:
        return self.spec.job.boolean("InteractiveJob")

    @property
    def _arguments(self) -> list[str]:
        if self._is_interactive:
            return PLACEHOLDER[1:]
        return list(map(self._folders.fill_in, job_arguments(self.spec.job)))

    @property
    def _mount_points(self) -> JobFolders:
        folder = self.spec.job.string("ContainerTargetDir") or self.plan.folder
        return JobFolders(folder, folder if self.spec.transfer else self.plan.scratch)

    def _for_apptainer(self, variables: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return Apptainer's arguments, and the variables to put in its environment."""
        job, folders = self.spec.job, self._folders
        # Apptainer takes HOME only from --home.
        variables.pop("HOME", None)
        options = [f"--home={self.plan.scratch}:{folders.scratch}", f"--pwd={folders.folder}"]
        # The home folder is mounted first, so /tmp would hide one that lies below it.
        options += self._mounts()
        if variables.get(VISIBLE_GPUS, NO_GPU) != NO_GPU:
            options.append("--nv")
        if network_of(job, self.runtime) == "none":
            options += ["--net", "--network=none"]
        if job.string("DockerPullPolicy") == "always":
            options.append("--disable-cache")
        program, image = self._program(), self._image()
        if self.kind is ImageKind.DOCKER_URL:
            image = DOCKER_SCHEME + image
        # Without a work folder, /tmp and /var/tmp share 64 MB of memory. The administrator's options win.
        temporary = [f"--workdir={self.work_folder}"]
        verb = ["--silent", "exec" if program else "run"]
        prefix = "SINGULARITYENV_" if self.runtime.command[0].endswith("singularity") else "APPTAINERENV_"
        return (
            [*verb, *temporary, *self._common_options(), *options, image, *program, *self._arguments],
            {prefix + name: value for name, value in variables.items()},
        )

    def _for_docker_or_podman(self, variables: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the runtime's arguments, and the variables to put in its environment.

        Other users can read a command line, so values go through the environment wherever they can.
        """
        job, program = self.spec.job, self._program()
        # The container has only the job's devices, and numbers them afresh.
        gpus = variables.pop(VISIBLE_GPUS, NO_GPU)
        options = [f"--name={self.name}", f"--workdir={self._folders.folder}", *self._mounts()]
        if gpus == NO_GPU:
            variables[NVIDIA_DEVICES] = "void"
        else:
            variables.pop(NVIDIA_DEVICES, None)
            options += self._gpu_options(gpus)
        options += self._docker_or_podman_options()
        passed = {name: value for name, value in variables.items() if not steers_runtime(name)}
        options += [f"--env={n}" if n in passed else f"--env={n}={value}" for n, value in variables.items()]
        options.append(f"--env={_MARK_VARIABLE}")
        keeps_entrypoint = self.kind is ImageKind.DOCKER_UNIVERSE
        if program and (
            self._is_interactive or job.boolean("DockerOverrideEntrypoint", not keeps_entrypoint)
        ):
            options.append(f"--entrypoint={program.pop()}")
        command = ["--", self._image(), *program, *self._arguments]
        return ["run", *self._common_options(), *options, *command], passed

    def _common_options(self) -> list[str]:
        name, slot = self.runtime.name, self.spec.slot
        found = slot.string(options_attribute(name)).split() if slot else []
        return [*RUN_OPTIONS[name], *found, *self.runtime.extra_options]

    def _gpu_options(self, gpus: str) -> list[str]:
        if self.runtime.name == DOCKER:
            return [f"--gpus={csv_field(f'device={gpus}')}"]
        return [f"--device=nvidia.com/gpu={device}" for device in gpus.split(",")]

    def _docker_or_podman_options(self) -> Iterator[str]:
        job, is_docker = self.spec.job, self.runtime.name == DOCKER
        network = network_of(job, self.runtime)
        if network != "nat":
            yield f"--network={network}"
        if job.string("DockerPullPolicy") == "always":
            yield "--pull=always"
        if self.plan.stdin or job.boolean("InputFromClient"):
            yield "--interactive"
        if not any(option.startswith(("--shm-size", "--ipc")) for option in self.runtime.extra_options):
            yield f"--shm-size={self.shared_memory_mb}m"
        if is_docker:
            yield f"--user={self.user}"
            yield f"--cpu-shares={round(1024 * self.cpu_share.cpus)}"
            if self.cpu_share.cores:
                yield f"--cpuset-cpus={','.join(map(str, sorted(cores_at(self.cpu_share.cores))))}"
            if self.memory_limit_kib:
                yield from (f"--{name}={self.memory_limit_kib}k" for name in ("memory", "memory-swap"))

    def _mounts(self) -> list[str]:
        plan, folders = self.plan, self._mount_points
        sources = {folders.folder: plan.folder, folders.scratch: plan.scratch}
        sources.setdefault(self._folders.folder, plan.start_in)
        mounts = [mount_option(source, target) for target, source in sources.items()]
        program = plan.arguments[0]
        if names.sends_executable(self.spec.job) and not program.startswith(f"{plan.folder}/"):
            mounts.append(mount_option(program, program, is_read_only=True))
        return mounts

    def _program(self) -> list[str]:
        """Return the program's path in the container, or an empty list if the image says what to run."""
        job, program = self.spec.job, self.plan.arguments[0]
        if self._is_interactive:
            return PLACEHOLDER[:1]
        if not names.sends_executable(job):
            return [name] if (name := job.string("Cmd")) else []
        return [paths.resolve(self._mount_points.folder, program.removeprefix(f"{self.plan.folder}/"))]

    def _image(self) -> str:
        job = self.spec.job
        if self.registry_name:
            return self.registry_name
        image = job.string("ContainerImage")
        if image.startswith(REGISTRY_SCHEMES):
            return image
        sent = [
            each for each in split_file_list(job.string("TransferInput")) if names.input_name(each) == image
        ]
        if not sent:
            return paths.resolve(self.host.local(job.string("Iwd")), self.host.local(image))
        if self.spec.transfer:
            keeps_folders = job.boolean("PreserveRelativePaths") and "://" not in sent[-1]
            return paths.resolve(
                self.plan.folder, names.arrival_name(sent[-1], True) if keeps_folders else image
            )
        return paths.resolve(self.plan.folder, self.host.local(sent[-1]))
