"""Runs a Python module in a fork of this process, which spares it the imports that were already made."""

from __future__ import annotations

import gc
import os
import runpy
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pybatchd.common.platform.linux.process.detached import WAKE_SIGNAL, Process, open_output

_OWN_MEMORY = "/proc/self/mem"


class _ForkedProcess(Process):
    _status: int | None = None

    def exit_status(self) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status


def can_fork_as(command: Sequence[str]) -> bool:
    """Return whether the command only runs a module as we were run, and a fork can show it to `ps`."""
    if list(command[:-1]) != [sys.executable, "-P", "-m"]:
        return False
    try:
        os.close(os.open(_OWN_MEMORY, os.O_WRONLY))
        return len(_command_line(command)) <= len(_argument_addresses())
    except (OSError, ValueError):
        return False


def fork_detached(command: Sequence[str], output: Path) -> Process:
    """Do as `start_detached` does, with our own folder and environment. The caller must have no threads.

    The child never returns: it leaves through SystemExit, which the caller must let pass.
    """
    # The collector then leaves the inherited objects alone, so their memory stays shared.
    gc.freeze()
    pid = os.fork()
    if pid == 0:
        _run_child(command, output)
    return _ForkedProcess(pid)


def _run_child(command: Sequence[str], output: Path) -> NoReturn:
    try:
        os.setsid()
        signal.signal(WAKE_SIGNAL, signal.SIG_DFL)
        descriptor = open_output(output)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        addresses = _argument_addresses()
        with open(_OWN_MEMORY, "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), _command_line(command).ljust(len(addresses), b"\0"), addresses.start)
        del sys.argv[1:]
        runpy.run_module(command[-1], run_name="__main__", alter_sys=True)
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    sys.exit(0)


def _command_line(command: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(word) + b"\0" for word in command)


def _argument_addresses() -> range:
    """Return the memory from which the kernel reads this process's command line."""
    start, end = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47]
    return range(int(start), int(end))
