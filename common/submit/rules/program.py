"""What runs: the universe, the executable, its arguments and its environment."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from functools import partial

from pybatchd.common import paths
from pybatchd.common.errors import UserError
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.environment import join_environment
from pybatchd.common.job.images import REGISTRY_SCHEMES
from pybatchd.common.spelling import nearest
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft

_RUNNABLE = {universe.name.lower(): int(universe) for universe in Universe}
_RUNNABLE |= dict.fromkeys(("docker", "container"), int(Universe.VANILLA))
_UNIVERSES = _RUNNABLE | {"grid": 9, "java": 10, "parallel": 11, "vm": 13}
_NEEDED_BY_UNIVERSE = {
    "docker": ("docker_image",),
    "container": ("container_image", "docker_image"),
    "grid": ("grid_resource",),
    "java": ("arguments",),
    "parallel": ("machine_count", "node_count"),
    "vm": ("vm_type",),
}
_IMAGES_NOT_SENT = (*REGISTRY_SCHEMES, "/cvmfs")
_USE_ANOTHER = "Use vanilla, container, docker, local or scheduler."


def universe(job: Draft) -> Attributes:
    name = universe_name(job)
    needed = _NEEDED_BY_UNIVERSE.get(name, ())
    if needed and not any(map(job.text, needed)):
        remedy = "Add it, or use the vanilla universe." if name in _RUNNABLE else "Use the vanilla universe."
        raise job.error("universe", f"This universe needs {needed[0]}.", remedy)
    if name not in _RUNNABLE:
        refusal = (f"The {name} universe is not supported.", _USE_ANOTHER)
        if job.context.check_files:
            raise job.error("universe", *refusal)
        job.warn("universe", *refusal)
    attributes: Attributes = {"JobUniverse": _UNIVERSES[name]}
    if _UNIVERSES[name] != Universe.VANILLA:
        attributes["KillSig"] = "SIGTERM"
    return attributes | _container(job, name)


def universe_name(job: Draft) -> str:
    return job.read("universe", _known_universe) or "vanilla"


def _known_universe(text: str) -> str:
    for name, number in _UNIVERSES.items():
        if text.lower() in (name, str(number)):
            return name
    meant = nearest(text, _UNIVERSES)
    remedy = f"Did you mean {meant}?" if meant else _USE_ANOTHER
    raise UserError("There is no such universe.", remedy)


def _container(job: Draft, universe: str) -> Attributes:
    docker, image = values.unquoted(job.text("docker_image")), values.unquoted(job.text("container_image"))
    if image and docker:
        raise job.error("container_image", "The job has a docker_image too.", "Remove one of them.")
    if (image or docker) and universe in ("local", "scheduler"):
        raise job.error("universe", "This universe runs no container image.", "Use the container universe.")
    if docker:
        return {"DockerImage": docker, "WantDocker" if universe == "docker" else "WantContainer": True}
    if image:
        from pybatchd.common.transfer.names import input_name

        return {
            "ContainerImage": input_name(sent) if (sent := sent_image(job)) else image,
            "WantContainer": True,
        }
    return {}


def sent_image(job: Draft) -> str:
    """The container image, if it counts as an input file."""
    image = values.unquoted(job.text("container_image")).rstrip("/")
    return image if not image.startswith(_IMAGES_NOT_SENT) and job.switch("transfer_container", True) else ""


def executable(job: Draft) -> Attributes:
    if job.text("shell"):
        for keyword in filter(job.text, ("executable", "arguments")):
            job.warn(keyword, "The job runs its shell line, so this has no effect.", "Remove one of them.")
        return {"Cmd": "/bin/sh", "TransferExecutable": False}
    name = job.text("executable")
    if not name and not _has_image(job):
        raise job.error("executable", "The job has no executable.", _how_to_name_a_program(job))
    if not name or not sends_executable(job):
        return {"Cmd": name, "TransferExecutable": False}
    executable_kb(job)
    if universe_name(job) == "java":
        return {"Cmd": "java", "TransferExecutable": False}
    return {"Cmd": paths.resolve(job.context.cwd, name)}


def _has_image(job: Draft) -> bool:
    return bool(job.text("docker_image") or job.text("container_image"))


def _how_to_name_a_program(job: Draft) -> str:
    for definition in job.definitions:
        if definition.name.lower() != "executable" and nearest(definition.name, ["executable"]):
            return f"Did you mean executable for {definition.name}, at {definition.where}?"
    return "Add `executable = PROGRAM` or `shell = COMMAND` above the queue statement."


def sends_executable(job: Draft) -> bool:
    """HTCondor looks only at the value's first letter."""
    text = job.text("transfer_executable").lower()
    if not text and _has_image(job):
        # An absolute path names a program in the image.
        return job.text("executable")[:1] not in ("", "/")
    if text and text[0] not in "tfy1":
        job.warn("transfer_executable", "Only the word false turns this off.", "Write true or false.")
    return not text.startswith("f")


def executable_kb(job: Draft) -> int:
    """Checks the executable, if it is a file on this host, and gives its size."""
    name = job.text("executable")
    if job.text("shell") or "$$" in name or not sends_executable(job):
        return 0

    def check(name: str) -> int:
        path = paths.resolve(job.context.cwd, name)
        size_kb, first_line = job.disk.program(path)
        if (
            first_line.startswith(b"#!")
            and first_line.endswith(b"\r\n")
            and not job.context.allow_crlf_script
        ):
            problem = "The script has Windows line ends (CRLF), so its interpreter will not be found."
            raise UserError(problem, f"Save it with LF line ends, as `dos2unix {name}` does.")
        if job.context.check_files and not size_kb:
            raise UserError(f"{path} is not a file.", "Name the program itself.")
        if job.context.check_files and not os.access(path, os.X_OK):
            job.warn("executable", "The file is not marked executable.", "Mark it with `chmod +x`.")
        return size_kb

    return job.read("executable", check) or 0


def arguments(job: Draft) -> Attributes:
    if command := job.text("shell"):
        return {"Arguments": join_arguments(["-c", command])}
    name, text = job.read("arguments", values.arguments) or ("Arguments", "")
    return {name: text}


def environment(job: Draft) -> Attributes:
    variables = _copied_variables(job)
    split = partial(values.environment, old_separator="|" if job.context.opsys == "WINDOWS" else ";")
    # As in HTCondor, a later job adds to the variables of its cluster's first job.
    if first := job.first_job.get("environment"):
        variables.update(split(first))
    variables.update(job.read("environment", split) or {})
    return {"Environment": join_environment(variables)}


def _copied_variables(job: Draft) -> dict[str, str]:
    text = job.text("getenv")
    if not text:
        return {}
    everything = values.constant(text) if "!" not in text else None
    if everything is not None:
        return dict(job.context.environment) if everything else {}
    if values.PLAIN_TRUTHS.get(text.lower()):
        job.warn("getenv", "This copies only a variable of that name.", "To copy all, write `getenv = true`.")
    patterns = re.findall(r"[^,;\s]+", text.upper())
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    barred = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return {
        name: value
        for name, value in job.context.environment.items()
        if _matches_any(name, wanted) and not _matches_any(name, barred)
    }


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
