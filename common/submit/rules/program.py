"""What runs: the universe, the executable, its arguments and its environment."""

from __future__ import annotations

import os
from functools import partial

from pybatchd.common import textfile
from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.base.spelling import nearest
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.environment import join_environment, selected_variables
from pybatchd.common.job.images import REGISTRY_SCHEMES
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes, IgnoredLineNotice
from pybatchd.common.submit.job_builder import JobBuilder

_RUNNABLE = {universe.name.lower(): int(universe) for universe in Universe}
_RUNNABLE |= dict.fromkeys(("docker", "container"), int(Universe.VANILLA))
_UNIVERSES = _RUNNABLE | {"grid": 9, "java": 10, "vm": 13}
_NEEDED_BY_UNIVERSE = {
    "docker": ("docker_image",),
    "container": ("container_image", "docker_image"),
    "grid": ("grid_resource",),
    "java": ("arguments",),
    "parallel": ("machine_count",),
    "vm": ("vm_type",),
}
_IMAGES_NOT_SENT = (*REGISTRY_SCHEMES, "/cvmfs")
_USE_ANOTHER = "Use vanilla, container, docker, parallel, local or scheduler."


def universe(job: JobBuilder) -> Attributes:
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


def universe_name(job: JobBuilder) -> str:
    return job.read("universe", _known_universe) or "vanilla"


def _known_universe(text: str) -> str:
    for name, number in _UNIVERSES.items():
        if text.lower() in (name, str(number)):
            return name
    meant = nearest(text, _UNIVERSES)
    remedy = f"Did you mean {meant}?" if meant else _USE_ANOTHER
    raise UserError("There is no such universe.", remedy)


def _container(job: JobBuilder, universe: str) -> Attributes:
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


def sent_image(job: JobBuilder) -> str:
    """Return the container image if it is transferred as an input file, and otherwise ""."""
    image = values.unquoted(job.text("container_image")).rstrip("/")
    return image if not image.startswith(_IMAGES_NOT_SENT) and job.switch("transfer_container", True) else ""


def executable(job: JobBuilder) -> Attributes:
    if job.text("shell"):
        for keyword in filter(job.text, ("executable", "arguments")):
            notice = ("The job has a shell line too, which runs in its place.", "Remove one of them.")
            # A shell line may override a program that was named elsewhere, such as on the command line.
            if job.given[keyword].where.path == job.given["shell"].where.path:
                job.refuse(keyword, *notice)
            job.submission.warn(IgnoredLineNotice(*job.notice(keyword, *notice)))
        return {"Cmd": "/bin/sh", "TransferExecutable": False}
    name = job.text("executable")
    if not name and not _has_image(job):
        raise job.error("executable", "The job has no executable.", _how_to_name_a_program(job))
    if not name or not sends_executable(job):
        return {"Cmd": name, "TransferExecutable": False}
    if "$$" not in name:
        job.read("executable", partial(_check_program, job))
    if universe_name(job) == "java":
        return {"Cmd": "java", "TransferExecutable": False}
    return {"Cmd": paths.resolve(job.context.cwd, name)}


def _has_image(job: JobBuilder) -> bool:
    return bool(job.text("docker_image") or job.text("container_image"))


def _how_to_name_a_program(job: JobBuilder) -> str:
    for definition in job.definitions:
        if definition.name.lower() != "executable" and nearest(definition.name, ["executable"]):
            return f"Did you mean executable for {definition.name}, at {definition.where}?"
    return "Add `executable = PROGRAM` or `shell = COMMAND` above the queue statement."


def sends_executable(job: JobBuilder) -> bool:
    # With an image, an absolute path names a program inside it.
    is_in_image = _has_image(job) and job.text("executable")[:1] in ("", "/")
    return job.switch("transfer_executable", not is_in_image)


def executable_kb(job: JobBuilder) -> int:
    """Return the size of the executable, if it is a file on this host."""
    name = job.text("executable")
    if not name or job.text("shell") or "$$" in name or not sends_executable(job):
        return 0
    return job.disk.program(paths.resolve(job.context.cwd, name))[0]


def _check_program(job: JobBuilder, name: str) -> None:
    path = paths.resolve(job.context.cwd, name)
    size_kb, head = job.disk.program(path)
    first_line = head[: head.find(b"\n") + 1]
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n") and not job.context.allow_crlf_script:
        problem = "The script has Windows line ends (CRLF), so its interpreter will not be found."
        raise UserError(problem, f"Save it with LF line ends, as `dos2unix {name}` does.")
    if job.context.check_files and not size_kb:
        raise UserError(f"{path} is not a file.", "Name the program itself.")
    if job.context.check_files and not os.access(path, os.X_OK) and not _runs_as_a_copy(job):
        raise UserError("The file is not marked executable.", f"Mark it with `chmod +x {name}`.")
    if b"#SBATCH" in head and path not in job.submission.scripts:
        job.submission.scripts.add(path)
        _warn_of_slurm_directives(job, textfile.decode(head))


def _runs_as_a_copy(job: JobBuilder) -> bool:
    """Whether the program is sure to run in a sandbox or on Windows, where its file mode does not matter."""
    return universe_name(job) not in ("local", "scheduler") and (
        job.context.spool
        or parse_truth(job.text("should_transfer_files")) is True
        or job.text("when_to_transfer_output").upper() == "ON_EXIT_OR_EVICT"
        or bool(job.text("transfer_output_remaps"))
        or "windows" in job.text("requirements").lower()
    )


def _warn_of_slurm_directives(job: JobBuilder, script: str) -> None:
    from pybatchd.common.submit.slurm_directives import advice_for

    if lines := advice_for(script, {*job.given, *["queue"] * (job.queue.jobs > 1)}):
        problem = "The script's #SBATCH lines have no effect here."
        job.warn("executable", problem, f"Add these to the submit file:{lines}")


def arguments(job: JobBuilder) -> Attributes:
    if command := job.text("shell"):
        return {"Arguments": join_arguments(["-c", command])}
    name, text = job.read("arguments", values.arguments) or ("Arguments", "")
    return {name: text}


def environment(job: JobBuilder) -> Attributes:
    if not (job.text("getenv") or job.text("environment")):
        return {"Environment": ""}
    split = partial(values.environment, old_separator="|" if job.context.opsys == "WINDOWS" else ";")
    variables = _copied_variables(job) | (job.read("environment", split) or {})
    return {"Environment": join_environment(variables)}


def _copied_variables(job: JobBuilder) -> dict[str, str]:
    text = values.unquoted(job.text("getenv"))
    number = values.constant(text) if text and "!" not in text else None
    return selected_variables(text if number is None else str(bool(number)), job.context.environment)
