"""Starting a process that outlives its parent, and making requests of it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pybatchd.common.platform.windows.accounts.local_accounts import Account
from pybatchd.common.platform.windows.accounts.sessions import Session
from pybatchd.common.platform.windows.api import requests
from pybatchd.common.platform.windows.api.command_lines import start_program
from pybatchd.common.platform.windows.api.process_handles import ProcessHandle
from pybatchd.common.platform.windows.api.user_files import open_without_waiting

WAKE_SIGNAL = signal.SIGBREAK
_FIRST_EXCEPTION_CODE = 0x80000000


class Process(ProcessHandle):
    """A handle on one process, child or not. Its `fileno` is readable once the process has ended."""

    # The logon that it was started in, if it runs as another account.
    session: Session | None = None

    def close(self) -> None:
        if self.session and self.wait(0):
            self.session.close()
        super().close()

    def exit_status(self) -> int | None:
        return self.exit_code()

    def wake(self) -> None:
        requests.send_request(self.pid, requests.WAKE)

    def terminate(self) -> None:
        if not requests.send_request(self.pid, requests.STOP):
            self.kill()

    def dump_stack(self) -> None:
        requests.send_request(self.pid, requests.DUMP_STACK)

    def kill_group(self) -> None:
        """Kill it and the descendants that can still be traced to it."""
        kill_tree(self.pid)


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants. The caller must hold a handle on it."""
    import psutil

    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def real_python() -> str:
    """Return the real interpreter. A virtual environment's python.exe only launches it, under another pid."""
    return str(vars(sys)["_base_executable"])


def start_detached(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    output: Path,
    account: Account | None = None,
) -> Process:
    """Start a command with a hidden console of its own. All that it prints goes to `output`.

    Only SYSTEM can name an `account` to run it as. `environment` then adds to that account's own.
    """
    if command[0] == sys.executable and sys.executable != real_python():
        environment = {**environment, "__PYVENV_LAUNCHER__": sys.executable}
        command = [real_python(), *command[1:]]
    try:
        descriptor = open_without_waiting(str(output), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    except OSError:
        # A full disk must not keep a daemon down.
        descriptor = os.open(os.devnull, os.O_WRONLY)
    try:
        if account:
            return _start_as(account, command, str(folder), environment, descriptor)
        return _start(command, str(folder), environment, descriptor)
    finally:
        os.close(descriptor)


def _start(command: Sequence[str], folder: str, environment: Mapping[str, str], output: int) -> Process:
    streams = (subprocess.DEVNULL, output, output)
    try:
        # An SSH session or a terminal may keep its processes in a job that ends with it.
        child = start_program(command, environment, folder, streams, subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:
        child = start_program(command, environment, folder, streams, 0)
    # The exit code is read through our own handle.
    child.returncode = 0
    return Process(child.pid)


def _start_as(
    account: Account, command: Sequence[str], folder: str, environment: Mapping[str, str], output: int
) -> Process:
    session = Session(account.uid, account.name.rpartition("+")[2].replace("=", " "))
    try:
        process = Process(session.start(command, folder, environment, output))
    except (OSError, ValueError):
        session.close()
        raise
    process.session = session
    return process


def reset_signals() -> None:
    signal.signal(WAKE_SIGNAL, lambda *_: None)


def describe_exit(status: int | None) -> str:
    if status is None:
        return "ended"
    return f"exited with status {status}" if status < _FIRST_EXCEPTION_CODE else f"crashed with 0x{status:X}"
