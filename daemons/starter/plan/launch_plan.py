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

_BASE_ATTRIBUTES = ("Iwd", "RemoteIwd", "Cmd", "TransferExecutable", "Environment", "Env", "OmitEnvironment")
_STREAM_ATTRIBUTES = ("Iwd", "In", "Out", "Err", "TransferIn", "TransferOut", "TransferErr")
_ALL_ATTRIBUTES = (*_BASE_ATTRIBUTES, *_STREAM_ATTRIBUTES, "Arguments", "Args")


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


def make_plan(spec: RunSpec, scratch: str, host: HostEnvironment) -> LaunchPlan:
    """Return the plan for starting the job on the host. Raise HoldError if its ad does not allow one.

    Other jobs may share the plan or its environment, so neither may be changed. A job without a slot, whose
    environment holds its id, is alone in its bundle.
    """
    base = spec.shared((LaunchPlan, scratch), _BASE_ATTRIBUTES, base_plan, spec, scratch, host)
    return spec.shared((make_plan, scratch), _ALL_ATTRIBUTES, _complete, base, spec, host)


def base_plan(spec: RunSpec, scratch: str, host: HostEnvironment) -> LaunchPlan:
    """Return the plan without the arguments and the standard files, which differ most often between jobs."""
    job = spec.job
    folder = scratch if spec.transfer else host.local(job.string("Iwd"))
    if not paths.is_absolute(folder):
        reason = f'The job\'s initial folder "{folder}" is not an absolute path. Correct its Iwd.'
        raise HoldError(HoldCode.IWD_ERROR, 0, reason)
    folders = job_folders(job, folder, scratch, host)
    try:
        environment = make_environment(spec, folders, host)
    except UserError as error:
        raise _malformed(error) from None
    program = folders.fill_in(host.local(job.string("Cmd")))
    if spec.transfer and sends_executable(job):
        program = paths.base_name(program)
    return LaunchPlan(
        [paths.resolve(folder, program)], environment, folder, "", "", "", scratch, folders.folder
    )


def _complete(base: LaunchPlan, spec: RunSpec, host: HostEnvironment) -> LaunchPlan:
    job, fill_in = spec.job, JobFolders(base.start_in, base.scratch).fill_in
    try:
        command = [*base.arguments, *map(fill_in, job_arguments(job))]
    except UserError as error:
        raise _malformed(error) from None
    in_sandbox = (
        spec.shared(names_in_sandbox, _STREAM_ATTRIBUTES, names_in_sandbox, job) if spec.transfer else {}
    )
    files = []
    for attribute in ("In", "Out", "Err"):
        name = in_sandbox.get(attribute) or job.string(attribute)
        if attribute not in in_sandbox and name != paths.NULL_FILE:
            name = host.local(with_slashes(job, name))
        files.append(
            paths.resolve(base.folder, fill_in(name)) if name and not paths.is_null_file(name) else ""
        )
    stdin, stdout, stderr = files
    return LaunchPlan(
        command, base.environment, base.folder, stdin, stdout, stderr, base.scratch, base.start_in
    )


def _malformed(error: UserError) -> HoldError:
    return HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, f"{error.problem} {error.remedy}")


def job_folders(job: ClassAd, folder: str, scratch: str, host: HostEnvironment) -> JobFolders:
    """Return the job's folders. It starts in `folder` unless it has a RemoteIwd."""
    folders = JobFolders(folder, scratch)
    if remote := job.string("RemoteIwd"):
        return JobFolders(paths.resolve(folder, folders.fill_in(host.local(remote))), scratch)
    return folders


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
