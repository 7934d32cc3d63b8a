"""Starting a job's process inside its Job Object, and asking it to stop."""

from __future__ import annotations

import contextlib
import errno
import os
import subprocess
import sys
import time
from typing import NamedTuple

from pybatchd.common.platform.job_process import Command, cores_at
from pybatchd.common.platform.windows.api.command_lines import start_program
from pybatchd.common.platform.windows.api.job_objects import JobObject, take_descendants_with_us
from pybatchd.common.platform.windows.api.process_handles import TO_WATCH, ProcessHandle
from pybatchd.common.platform.windows.api.win32 import function, system_folder
from pybatchd.common.platform.windows.process import soft_stop
from pybatchd.common.platform.windows.process.signals import KILL

DEFAULT_PATH = ";".join(
    os.path.normpath(os.path.join(system_folder(), folder))
    for folder in (".", "..", "Wbem", "WindowsPowerShell\\v1.0")
)
# Programs count on these. Without SystemRoot, not even a socket can be opened.
_BASIC_VARIABLES = """
    ALLUSERSPROFILE APPDATA COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMPUTERNAME COMSPEC HOMEDRIVE HOMEPATH
    LOCALAPPDATA NUMBER_OF_PROCESSORS OS PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES
    PROGRAMFILES(X86) PROGRAMW6432 PUBLIC SYSTEMDRIVE SYSTEMROOT TEMP TMP USERDOMAIN USERNAME USERPROFILE
    WINDIR
""".split()
_CREATE_SUSPENDED = 4
_set_console_handler = function("kernel32.SetConsoleCtrlHandler", "pi:i")


class Ending(NamedTuple):
    code: int | None
    signal: int | None


def prepare_to_spawn(open_files: int) -> None:
    """Give this process the state that jobs inherit. Windows has no limit on open files to pass on."""
    take_descendants_with_us()
    # Jobs would inherit an ignored Ctrl-C.
    _set_console_handler(None, False)


def make_room_for_descriptors(count: int) -> None:
    """Do nothing, because there is no limit to raise."""


class Child:
    """A process with a console of its own. `handle` becomes readable when it ends."""

    def __init__(self, command: Command, job: JobObject, cores: tuple[int, ...] = ()) -> None:
        started = _start_suspended(command)
        try:
            self._process = ProcessHandle(started.pid)
            job.add(self._process)
            if cores:
                import psutil

                # Its children inherit the affinity.
                psutil.Process(started.pid).cpu_affinity(cores_at(cores))
        except OSError:
            started.kill()
            raise
        # The exit code is read through our own handle.
        started.returncode = 0
        self.pid = started.pid
        self.started_at = time.time()
        self._job = job
        self._was_killed = False
        self._process.lower_priority()
        self._process.resume()

    @property
    def handle(self) -> int:
        return self._process.fileno()

    @property
    def process(self) -> ProcessHandle:
        return self._process

    def ending(self) -> Ending | None:
        """Return how the process ended, or None while it runs."""
        code = self._process.exit_code()
        if code is None:
            return None
        return Ending(None, KILL) if self._was_killed else Ending(code, None)

    def send_signal(self, number: int) -> None:
        if number == KILL:
            self._was_killed |= not self.has_exited()
            self._job.kill()
        else:
            with contextlib.suppress(OSError):
                self._ask_to_stop()

    def has_exited(self, within_s: float = 0.0) -> bool:
        return self._process.wait(within_s)

    def close(self) -> None:
        self._process.close()

    def _ask_to_stop(self) -> None:
        # The helper inherits a handle, so the pid cannot pass to a stranger before it has acted.
        with ProcessHandle(self.pid, TO_WATCH) as pin:
            os.set_handle_inheritable(pin.value, True)
            helper = subprocess.Popen(
                [sys.executable, "-I", "-S", soft_stop.__file__, str(self.pid)],
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pin.value]}),
                creationflags=subprocess.CREATE_NO_WINDOW,
            )
        helper.returncode = 0


def _start_suspended(command: Command) -> subprocess.Popen[bytes]:
    """Start the process suspended. An OSError names the program."""
    basics = {name: os.environ[name] for name in _BASIC_VARIABLES if name in os.environ}
    # Two handles on one file each have their own position, and would overwrite each other's text.
    is_one_file = os.path.sameopenfile(command.stdout, command.stderr) and os.fstat(command.stdout).st_ino
    streams = (command.stdin, command.stdout, command.stdout if is_one_file else command.stderr)
    try:
        return start_program(
            command.arguments, basics | command.environment, command.folder, streams, _CREATE_SUSPENDED
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            error = OSError(errno.EINVAL, "It is no Windows program, and no .bat, .cmd, .py or .ps1 script")
        raise OSError(error.errno, error.strerror, command.arguments[0]) from None
