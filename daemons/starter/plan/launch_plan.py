"""Turns a job's ad into its command line, environment and standard files. It does no I/O."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import HoldCode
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
from pybatchd.daemons.starter.run_spec import RunSpec


class LaunchPlan(NamedTuple):
    """How to start a job's program. All paths are absolute, and an empty one means the null file."""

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


def make_plan(start: RunSpec, scratch: str, host: HostEnvironment) -> LaunchPlan:
    """Return the plan for starting the job on the host. Raise HoldError if its ad does not allow one."""
    job = start.job
    folder = scratch if start.transfer else host.local(job.string("Iwd"))
    if not paths.is_absolute(folder):
        reason = f'The job\'s initial folder "{folder}" is not an absolute path. Correct its Iwd.'
        raise HoldError(HoldCode.IWD_ERROR, 0, reason)
    folders = job_folders(job, folder, scratch, host)
    try:
        arguments = list(map(folders.fill_in, job_arguments(job)))
        environment = make_environment(start, folders, host)
    except UserError as error:
        raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, f"{error.problem} {error.remedy}") from None
    program = folders.fill_in(host.local(job.string("Cmd")))
    names = {name: host.local(with_slashes(job, job.string(name))) for name in ("In", "Out", "Err")}
    if start.transfer:
        program = paths.base_name(program) if sends_executable(job) else program
        names.update(names_in_sandbox(job))
    stdin, stdout, stderr = (
        paths.resolve(folder, folders.fill_in(n)) if n and not paths.is_null_file(n) else ""
        for n in names.values()
    )
    command = [paths.resolve(folder, program), *arguments]
    return LaunchPlan(command, environment, folder, stdin, stdout, stderr, scratch, folders.folder)


def job_folders(job: ClassAd, folder: str, scratch: str, host: HostEnvironment) -> JobFolders:
    """Return the job's folders. It starts in `folder` unless it has a RemoteIwd."""
    folders = JobFolders(folder, scratch)
    if remote := job.string("RemoteIwd"):
        return JobFolders(paths.resolve(folder, folders.fill_in(host.local(remote))), scratch)
    return folders


def resource_limits(job: ClassAd) -> dict[str, int]:
    """Return the limits that the job states, in bytes. As in HTCondor, a size of 0 states none."""
    limits = {}
    if "StackSize" in job and (size := job.integer("StackSize")):
        limits["stack"] = size
    if "CoreSize" in job and (size := job.integer("CoreSize")):
        limits["core"] = size
    return limits


def names_in_sandbox(job: ClassAd) -> dict[str, str]:
    """Map each of In, Out and Err that is transferred to its name in the sandbox.

    If output and error share a file on the submit host, they share one in the sandbox too.
    """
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
