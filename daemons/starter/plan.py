"""From a job's ad to its command line, environment and standard files. Nothing here does I/O."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from pybatchd.common import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.home import HOME_VARIABLE, OWNER_VARIABLE
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.environment import job_environment
from pybatchd.common.job.resources import STANDARD_RESOURCES, resource_names
from pybatchd.common.path_map import PathMap, translate
from pybatchd.common.platform.spawn import DEFAULT_PATH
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

JOB_AD = ".job.ad"
MACHINE_AD = ".machine.ad"
_TEMPORARY = ("_CONDOR_SCRATCH_DIR", "TMPDIR", "TMP", "TEMP")
_THREAD_COUNTS = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)


class Surroundings(NamedTuple):
    pool_home: str
    user_home: str
    # These two are set in a system pool only.
    owner: str = ""
    execute_folder: str = ""
    path_map: PathMap = ()

    def local(self, path: str) -> str:
        """This host's name for a path from the other system."""
        return translate(path, self.path_map, to_windows=paths.is_windows(self.pool_home))


class Plan(NamedTuple):
    """All paths are absolute. An empty one stands for the null file."""

    arguments: list[str]
    environment: dict[str, str]
    folder: str
    stdin: str
    stdout: str
    stderr: str
    # To be made for a job that has no sandbox.
    temporary_folder: str = ""


def make_plan(start: StartRun, sandbox: str, surroundings: Surroundings) -> Plan:
    """`sandbox` is empty for a job that runs in its Iwd."""
    job = start.job
    folder = sandbox or surroundings.local(job.string("Iwd"))
    if not paths.is_absolute(folder):
        reason = f'The job\'s initial folder "{folder}" is not an absolute path. Correct its Iwd.'
        raise HoldError(HoldCode.IWD_ERROR, 0, reason)
    try:
        arguments, own_variables = job_arguments(job), job_environment(job)
    except UserError as error:
        raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, f"{error.problem} {error.remedy}") from None
    program = surroundings.local(job.string("Cmd"))
    names = {name: surroundings.local(with_slashes(job, job.string(name))) for name in ("In", "Out", "Err")}
    if sandbox:
        program = paths.base_name(program) if sends_executable(job) else program
        names.update(names_in_sandbox(job))
    temporary = temporary_folder(start, surroundings)
    environment = {
        **_default_variables(start, surroundings),
        **dict.fromkeys(_TEMPORARY if temporary else (), temporary),
        **own_variables,
        **_imposed_variables(start, sandbox, folder, surroundings),
    }
    stdin, stdout, stderr = (
        paths.resolve(folder, n) if n and not paths.is_null_file(n) else "" for n in names.values()
    )
    return Plan(
        [paths.resolve(folder, program), *arguments], environment, folder, stdin, stdout, stderr, temporary
    )


def temporary_folder(start: StartRun, surroundings: Surroundings) -> str:
    """Where other users share the host, a job that runs in its Iwd gets one of its own."""
    if start.transfer or not surroundings.execute_folder:
        return ""
    name = hashlib.sha256(ascii(start.run).encode("ascii")).hexdigest()[:16]
    return paths.resolve(surroundings.execute_folder, f"tmp_{name}")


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


def _default_variables(start: StartRun, surroundings: Surroundings) -> dict[str, str]:
    # Scripts that adapt to HTCondor look for this value, and find the same variables here.
    variables = {"PATH": DEFAULT_PATH, "HOME": surroundings.user_home, "BATCH_SYSTEM": "HTCondor"}
    if start.slot is not None:
        variables.update(dict.fromkeys(_THREAD_COUNTS, str(max(start.slot.integer("Cpus"), 1))))
    return variables


def _imposed_variables(start: StartRun, sandbox: str, folder: str, around: Surroundings) -> dict[str, str]:
    variables = {"PWD": folder, "_CONDOR_JOB_IWD": folder}
    if start.slot is None:
        variables.update({HOME_VARIABLE: around.pool_home, "CONDOR_ID": start.job_id})
        if around.owner:
            variables[OWNER_VARIABLE] = around.owner
    else:
        variables.update(_slot_variables(start.slot))
    if sandbox:
        variables.update(dict.fromkeys(_TEMPORARY, sandbox))
        variables["_CONDOR_JOB_AD"] = paths.resolve(sandbox, JOB_AD)
        variables["_CONDOR_MACHINE_AD"] = paths.resolve(sandbox, MACHINE_AD)
    return variables


def _slot_variables(slot: ClassAd) -> dict[str, str]:
    variables = {"_CONDOR_SLOT": slot.string("Name").partition("@")[0]}
    for resource in resource_names(slot)[len(STANDARD_RESOURCES) :]:
        if assigned := slot.string(f"Assigned{resource}"):
            variables[f"_CONDOR_Assigned{resource}"] = assigned
            if resource.lower() == "gpus":
                variables["CUDA_VISIBLE_DEVICES"] = assigned.replace("CUDA", "").replace(" ", "")
    return variables
