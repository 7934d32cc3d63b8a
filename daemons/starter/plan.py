"""From a job's ad to its command line, environment and standard files. Nothing here does I/O."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.transfer.holds import HoldError
from pybatchd.common.transfer.names import (
    STDERR,
    STDOUT,
    input_name,
    sends_executable,
    transferred_stream,
    with_slashes,
)
from pybatchd.common.wire.messages.runs import StartRun
from pybatchd.daemons.starter.environment import Places, Surroundings, make_environment


class Plan(NamedTuple):
    """All paths are absolute. An empty one stands for the null file."""

    arguments: list[str]
    environment: dict[str, str]
    folder: str
    stdin: str
    stdout: str
    stderr: str
    # The sandbox, or the temporary folder of a job that runs in its Iwd.
    scratch: str


def make_plan(start: StartRun, scratch: str, surroundings: Surroundings) -> Plan:
    job = start.job
    folder = scratch if start.transfer else surroundings.local(job.string("Iwd"))
    if not paths.is_absolute(folder):
        reason = f'The job\'s initial folder "{folder}" is not an absolute path. Correct its Iwd.'
        raise HoldError(HoldCode.IWD_ERROR, 0, reason)
    try:
        arguments = job_arguments(job)
        environment = make_environment(start, Places(folder, scratch), surroundings)
    except UserError as error:
        raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, f"{error.problem} {error.remedy}") from None
    program = surroundings.local(job.string("Cmd"))
    names = {name: surroundings.local(with_slashes(job, job.string(name))) for name in ("In", "Out", "Err")}
    if start.transfer:
        program = paths.base_name(program) if sends_executable(job) else program
        names.update(names_in_sandbox(job))
    stdin, stdout, stderr = (
        paths.resolve(folder, n) if n and not paths.is_null_file(n) else "" for n in names.values()
    )
    command = [paths.resolve(folder, program), *arguments]
    return Plan(command, environment, folder, stdin, stdout, stderr, scratch)


def names_in_sandbox(job: ClassAd) -> dict[str, str]:
    """Of those among In, Out and Err that travel. Output and error that share a file share it here too."""
    names = {}
    if stdin := transferred_stream(job, "In"):
        names["In"] = input_name(stdin)
    if stdout := transferred_stream(job, "Out"):
        names["Out"] = STDOUT
    if stderr := transferred_stream(job, "Err"):
        folder = job.string("Iwd")
        is_shared = stdout and paths.is_same(paths.resolve(folder, stdout), paths.resolve(folder, stderr))
        names["Err"] = STDOUT if is_shared else STDERR
    return names
