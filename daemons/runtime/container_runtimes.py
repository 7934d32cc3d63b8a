"""How this host calls Apptainer, Podman and Docker. The startd tests them, and the starter uses them."""

from __future__ import annotations

import os
import re
import shutil
from typing import NamedTuple

from pybatchd.common.config import Config
from pybatchd.common.job.images import ImageKind

APPTAINER, PODMAN, DOCKER = "apptainer", "podman", "docker"
# The kinds of image that each runtime can run.
KINDS = {
    APPTAINER: (ImageKind.SIF, ImageKind.FOLDER, ImageKind.DOCKER_URL),
    PODMAN: (ImageKind.DOCKER_UNIVERSE, ImageKind.DOCKER_URL),
    DOCKER: (ImageKind.DOCKER_UNIVERSE, ImageKind.DOCKER_URL),
}
# With --cgroups=disabled, a Podman container stays in its job's cgroup, to be measured, frozen and killed.
RUN_OPTIONS = {
    APPTAINER: ("--containall", "--no-eval"),
    PODMAN: ("--cgroups=disabled", "--log-driver=none", "--security-opt=label=disable", "--user=0:0"),
    DOCKER: ("--init", "--log-driver=none", "--security-opt=no-new-privileges"),
}
_SETTINGS = {APPTAINER: "SINGULARITY", PODMAN: "PODMAN", DOCKER: "DOCKER"}
_OWN_VARIABLES = re.compile(
    r"PATH|HOME|USER|LOGNAME|XDG_.*|DBUS_.*|SSL_CERT_.*|(?i:.*_proxy)|CONTAINERS_.*|REGISTRY_AUTH_FILE"
    r"|DOCKER_CONFIG|(APPTAINER|SINGULARITY)_(CACHEDIR|TMPDIR|CONFIGDIR)"
)


class Runtime(NamedTuple):
    """A container runtime, as it is configured."""

    name: str
    # The words before `run` or `exec`. The program may still have to be found on the PATH.
    command: list[str]
    # The options that the administrator adds to every container.
    extra_options: list[str]

    def located(self) -> Runtime | None:
        """Return a copy with the program's full path, or None if the program is not installed."""
        names = [self.command[0], *(["singularity"] if self.command[0] == APPTAINER else [])]
        path = next(filter(None, map(shutil.which, names)), None)
        return self._replace(command=[os.path.abspath(path), *self.command[1:]]) if path else None


def read_runtimes(config: Config) -> dict[str, Runtime]:
    """Return the runtimes that CONTAINER_RUNTIMES lists, in its order."""
    runtimes = {}
    for name in map(str.lower, config.words("CONTAINER_RUNTIMES")):
        if (setting := _SETTINGS.get(name)) and (program := config.text(setting)):
            daemon = [f"--host=unix://{config.text('DOCKER_SOCKET')}"] if name == DOCKER else []
            extra_options = (config.text(f"{setting}_EXTRA_ARGUMENTS") or "").split()
            runtimes[name] = Runtime(name, [program, *daemon], extra_options)
    return runtimes


def options_attribute(name: str) -> str:
    """Return the name of the slot attribute that holds the options with which the runtime works."""
    return f"{name.capitalize()}Options"


def runtime_environment() -> dict[str, str]:
    """Return the variables of our environment by which a runtime finds its images, settings and helpers."""
    return {name: value for name, value in os.environ.items() if _OWN_VARIABLES.fullmatch(name)}


def steers_runtime(variable: str) -> bool:
    """Whether a job's value for it would change what Podman or Docker itself does."""
    prefixes = ("DOCKER", "CONTAINER", "_CONTAINER", "PODMAN", "STORAGE_", "LD_", "GO", "TMP", "PWD")
    return variable.startswith(prefixes) or bool(_OWN_VARIABLES.fullmatch(variable))


def mount_option(source: str, target: str, is_read_only: bool = False) -> str:
    """Return a bind mount's option. All three runtimes read its value as a line of CSV."""
    fields = ["type=bind", f"source={source}", f"destination={target}", *(["ro"] if is_read_only else [])]
    return "--mount=" + ",".join(map(csv_field, fields))


def csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\n]', text) else text
