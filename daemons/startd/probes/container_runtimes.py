"""Finds out which container runtimes work here, by having each run a container."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable

import structlog
import trio

from pybatchd.common.classad import Attribute
from pybatchd.common.config import Config
from pybatchd.daemons.runtime.container_runtimes import (
    APPTAINER,
    DOCKER,
    KINDS,
    PODMAN,
    RUN_OPTIONS,
    Runtime,
    mount_option,
    options_attribute,
    read_runtimes,
    runtime_environment,
)
from pybatchd.daemons.startd.model.events import Probed

# The name is in lower case, so that it cannot collide with a STARTD_CRON job's.
_PROBE_NAME = "containers"
# A runtime that does not work may only be starting, as Docker is after a boot.
_RETRY_PAUSES_S = (30, 120, 600)
_TIMEOUT_S = 30
_MOST_PROBLEM_CHARACTERS = 300
# The test image is an empty folder with these mounted in it.
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64")
log = structlog.get_logger()


async def probe_runtimes(config: Config, post: Callable[[Probed], None], delay_s: float) -> None:
    """Test the runtimes, and post the slot attributes that result. Those that fail are tried again."""
    working: dict[str, list[str]] = {}
    for pause_s in (delay_s, *_RETRY_PAUSES_S):
        await trio.sleep(pause_s)
        runtimes = [found for each in read_runtimes(config).values() if (found := each.located())]
        problems = []
        for runtime in [each for each in runtimes if each.name not in working]:
            try:
                working[runtime.name] = await _find_options(runtime, config)
            except OSError as error:
                problems.append(f"{runtime.name}: {str(error)[:_MOST_PROBLEM_CHARACTERS]}")
        in_order = {each.name: working[each.name] for each in runtimes if each.name in working}
        if runtimes:
            log.info("container_runtimes", working=list(in_order), problems=problems)
        post(Probed(_PROBE_NAME, _attributes(in_order, problems)))
        if not problems:
            return


def _attributes(working: dict[str, list[str]], problems: list[str]) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"ContainerProblems": "; ".join(problems)} if problems else {}
    for name, options in working.items():
        attributes |= {kind.value: True for kind in KINDS[name]}
        attributes |= {"HasContainer": True, "ContainerRuntimes": " ".join(working)}
        attributes[options_attribute(name)] = " ".join(options)
    return attributes | ({"HasSingularity": True} if APPTAINER in working else {})


async def _find_options(runtime: Runtime, config: Config) -> list[str]:
    """Return the options with which the runtime works. Raises OSError if there are none."""
    if runtime.name == DOCKER:
        # Docker runs only images that it has stored, so an answer from its daemon has to do.
        socket = config.text("DOCKER_SOCKET") or ""
        if not os.access(socket, os.W_OK):
            raise OSError(f"{socket} does not exist, or the pool's account may not use it")
        await _run([*runtime.command, "version", "--format={{.Server.Version}}"])
        return []
    first, second = _option_sets(runtime.name)
    try:
        await _run_container(runtime, first)
    except OSError:
        await _run_container(runtime, second)
        return second
    return first


def _option_sets(name: str) -> tuple[list[str], list[str]]:
    if name == PODMAN:
        # Without an init process, a job that has no handler ignores its soft signal.
        return ["--init"], []
    # Without FUSE, a SIF file has to be unpacked.
    unpack = [] if os.access("/dev/fuse", os.W_OK) else ["--unsquash"]
    return unpack, ["--userns", *unpack]


async def _run_container(runtime: Runtime, options: list[str]) -> None:
    folders = list(filter(os.path.isdir, _SYSTEM_FOLDERS))
    common = [*RUN_OPTIONS[runtime.name], *options, *(mount_option(each, each, True) for each in folders)]
    with tempfile.TemporaryDirectory(prefix="pybatchd-image-", ignore_cleanup_errors=True) as root:
        for folder in (*folders, "/etc", "/proc", "/sys", "/dev", "/tmp", "/var/tmp"):
            os.makedirs(root + folder)
        verb = ["exec"] if runtime.name == APPTAINER else ["run", "--rm", "--network=none", "--rootfs"]
        await _run([*runtime.command, *verb, *common, root, "/bin/true"])


async def _run(command: list[str]) -> None:
    """Run the command. If it fails, raise OSError with the last line that it printed."""
    # The output goes to a file, because a helper that the runtime leaves behind could hold a pipe open.
    with tempfile.TemporaryFile() as output:
        with trio.move_on_after(_TIMEOUT_S) as timeout:
            result = await trio.run_process(
                command, stdout=output, stderr=output, cwd="/", env=runtime_environment(), check=False
            )
        if timeout.cancelled_caught:
            raise OSError(f"it gave no answer in {_TIMEOUT_S} s")
        if result.returncode:
            output.seek(0)
            said = output.read().decode("utf-8", "replace").strip().rpartition("\n")[2]
            raise OSError(" ".join(said.split()) or f"its exit status is {result.returncode}")
