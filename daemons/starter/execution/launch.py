"""Opens a job's standard files and starts its program, or says why not. It runs in threads."""

from __future__ import annotations

import errno
import os
import stat
import threading
from functools import cache

import attrs

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.job_process import Command, FamilyEndedError
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.spawn import Child
from pybatchd.common.platform.user_files import open_when_ready, open_without_waiting
from pybatchd.common.transfer.errors import HoldError, check_initial_folder, hold_for
from pybatchd.daemons.starter.execution.pipes import OutputPipe
from pybatchd.daemons.starter.plan.launch_options import LaunchOptions
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan
from pybatchd.daemons.starter.streams.input_pipe import InputPipe

_HOST_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_FIRST_LINE_BYTES = 256


@attrs.define
class ProgramStart:
    """One start of a job's program. A job that checkpoints has several in a run."""

    family: ProcessFamily
    keeps_output: bool
    # Whether the launching thread will start further jobs. `ProcessFamily.start` says what that requires.
    keeps_thread: bool
    input_pipe: InputPipe | None = None
    output_pipes: list[OutputPipe] = attrs.Factory(list)
    # The launching thread and a stop race for this lock. The process starts only if the thread wins.
    gate: threading.Lock = attrs.Factory(threading.Lock)


def launch(options: LaunchOptions, plan: LaunchPlan, start: ProgramStart) -> Child:
    """Start the program and return its process. Nothing is started if a stop has taken the gate.

    Raise HoldError if the job is at fault, and OSError if the host is. A hung mount can block this for ever.
    """
    family = start.family
    opened: list[int] = []
    # Appending lets output and error share a file, by whatever names.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if start.keeps_output else os.O_TRUNC)

    def open_file(path: str, flags: int, keyword: str) -> int:
        if not path:
            return _null_file()
        try:
            opened.append(open_when_ready(path, flags, lambda: not family.has_ended))
        except (OSError, ValueError) as error:
            if _is_the_hosts_fault(error):
                raise
            is_input = flags == os.O_RDONLY
            code = HoldCode.UNABLE_TO_OPEN_INPUT if is_input else HoldCode.UNABLE_TO_OPEN_OUTPUT
            need = "it exists and is readable" if is_input else "its folder exists and is writable"
            remedy = f"See that {need} and release the job, or correct `{keyword}`."
            raise hold_for(code, f"Failed to open '{path}' as standard {keyword}", error, remedy) from None
        return opened[-1]

    def open_output(path: str, keyword: str, is_streamed: bool) -> int:
        file = open_file(path, writing, keyword)
        if not (path and is_streamed and stat.S_ISREG(os.fstat(file).st_mode)):
            return file
        start.output_pipes.append(OutputPipe(path, file))
        opened.append(start.output_pipes[-1].job_end)
        if not start.keeps_thread:
            start.output_pipes[-1].start()
        return opened[-1]

    _check_working_folder(plan)
    try:
        stdin = start.input_pipe.job_end if start.input_pipe else open_file(plan.stdin, os.O_RDONLY, "input")
        if plan.stderr == plan.stdout:
            stdout = stderr = open_output(
                plan.stdout, "output", options.streams_output or options.streams_error
            )
        else:
            stdout = open_output(plan.stdout, "output", options.streams_output)
            stderr = open_output(plan.stderr, "error", options.streams_error)
        command = Command(
            plan.arguments, plan.environment, plan.start_in, stdin, stdout, stderr, options.limits
        )
        return _start(plan, command, start)
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _check_working_folder(plan: LaunchPlan) -> None:
    try:
        check_initial_folder(plan.start_in)
    except HoldError as hold:
        if plan.start_in != plan.folder:
            hold.reason = hold.reason.replace("`initialdir`", "`remote_initialdir`")
        raise


def _start(plan: LaunchPlan, command: Command, start: ProgramStart) -> Child:
    program = plan.arguments[0]
    try:
        # If the mount is dead, hang here rather than in the child, which holds our descriptors until exec.
        os.stat(program)
        if not start.gate.acquire(blocking=False):
            raise FamilyEndedError
        return start.family.start(command, start.keeps_thread)
    except (OSError, ValueError) as error:
        if _is_the_hosts_fault(error) or getattr(error, "filename", program) != program:
            raise
        raise _cannot_execute(program, error) from None


def check_program_exists(plan: LaunchPlan) -> None:
    """Raise the HoldError that a launch would, if the program or its working folder is missing."""
    _check_working_folder(plan)
    try:
        os.stat(plan.arguments[0])
    except (OSError, ValueError) as error:
        if _is_the_hosts_fault(error):
            raise
        raise _cannot_execute(plan.arguments[0], error) from None


def _cannot_execute(program: str, error: OSError | ValueError) -> HoldError:
    action = f"Failed to execute '{program}'"
    return hold_for(HoldCode.FAILED_TO_CREATE_PROCESS, action, error, _remedy(program, error))


@cache
def _null_file() -> int:
    return os.open(os.devnull, os.O_RDWR)


def _is_the_hosts_fault(error: OSError | ValueError) -> bool:
    """Return whether the host lacked resources, so that the job may well start on another try."""
    return isinstance(error, OSError) and error.errno in _HOST_ERRORS


def _remedy(program: str, error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return "Remove that character from the executable, arguments or environment."
    if error.errno == errno.E2BIG:
        return "Shorten the arguments or the environment, or pass the data in a file."
    if os.path.isdir(program):
        return "It is a folder. Correct `executable`."
    if error.errno == errno.EACCES and not os.access(program, os.X_OK):
        return "Make it executable with `chmod +x`, and release the job."
    if error.errno in (errno.ENOENT, errno.ENOEXEC, errno.EACCES) and os.path.isfile(program):
        return _remedy_from_content(program)
    return "Put the program in place and release the job, or correct `executable`."


def _remedy_from_content(program: str) -> str:
    try:
        with open(program, "rb", opener=open_without_waiting) as file:
            line = file.readline(_FIRST_LINE_BYTES).removesuffix(b"\n")
    except OSError:
        return "Check that it is a program for this machine."
    if line.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "It starts with a byte order mark. Save it as UTF-8 without one, with `#!` first."
    if line.startswith(b"#!") and line.endswith(b"\r"):
        return "The script has Windows (CRLF) line endings. Convert it with `dos2unix`, and release the job."
    if line.startswith(b"#!"):
        return f"The interpreter in its first line, `{os.fsdecode(line)}`, cannot be run. Correct that line."
    if b"\0" in line:
        return "It was built for another system, or its loader is missing. Build it for this machine."
    return "A script needs a first line such as `#!/bin/sh`. Add one, and release the job."
