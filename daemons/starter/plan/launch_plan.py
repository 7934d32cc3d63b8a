"""From a job's ad to its command line, environment and standard files. Nothing here does I/O."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import (
    STDERR,
    STDOUT,
    input_name,
    sends_executable,
    transferred_stream,
    with_slashes,
)
from pybatchd.daemons.starter.plan.environment import HostEnvironment, JobFolders, make_environment


class LaunchPlan(NamedTuple):
    """All paths are absolute. An empty one stands for the null file."""

    arguments: list[str]
    environment: dict[str, str]
    # The sandbox or the Iwd, against which the names of the job's files are resolved.
    folder: str
    stdin: str
    stdout: str
    stderr: str
    # The sandbox, or the temporary folder of a job that runs in its Iwd.
    scratch: str
    # The process's working folder. It differs from `folder` only for a job with a RemoteIwd.
    start_in: str


def make_plan(start: StartRun, scratch: str, surroundings: HostEnvironment) -> LaunchPlan:
    job = start.job
    folder = scratch if start.transfer else surroundings.local(job.string("Iwd"))
    if not paths.is_absolute(folder):
        reason = f'The job\'s initial folder "{folder}" is not an absolute path. Correct its Iwd.'
        raise HoldError(HoldCode.IWD_ERROR, 0, reason)
    places = job_folders(job, folder, scratch, surroundings)
    try:
        arguments = list(map(places.fill_in, job_arguments(job)))
        environment = make_environment(start, places, surroundings)
    except UserError as error:
        raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, f"{error.problem} {error.remedy}") from None
    program = places.fill_in(surroundings.local(job.string("Cmd")))
    names = {name: surroundings.local(with_slashes(job, job.string(name))) for name in ("In", "Out", "Err")}
    if start.transfer:
        program = paths.base_name(program) if sends_executable(job) else program
        names.update(names_in_sandbox(job))
    stdin, stdout, stderr = (
        paths.resolve(folder, places.fill_in(n)) if n and not paths.is_null_file(n) else ""
        for n in names.values()
    )
    command = [paths.resolve(folder, program), *arguments]
    return LaunchPlan(command, environment, folder, stdin, stdout, stderr, scratch, places.folder)


def job_folders(job: ClassAd, folder: str, scratch: str, surroundings: HostEnvironment) -> JobFolders:
    """The job starts in `folder` unless it has a RemoteIwd."""
    places = JobFolders(folder, scratch)
    if remote := job.string("RemoteIwd"):
        return JobFolders(paths.resolve(folder, places.fill_in(surroundings.local(remote))), scratch)
    return places


def resource_limits(job: ClassAd) -> dict[str, int]:
    """The limits that the job states, in bytes. As in HTCondor, a stack size of 0 states none."""
    limits = {}
    if "StackSize" in job and (size := job.integer("StackSize")):
        limits["stack"] = size
    if "CoreSize" in job and (size := job.integer("CoreSize")):
        limits["core"] = size
    return limits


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
