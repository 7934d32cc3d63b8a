"""Shells inside a job. On Windows they have pipes, and no terminal."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Callable

from pybatchd.common.platform.windows.api.command_lines import ShellLine
from pybatchd.common.platform.windows.api.win32 import system_folder

HAS_TERMINALS = False
PLACEHOLDER = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.buffer.read()"]


def shell_command(line: str) -> list[str]:
    shell = [f"{system_folder()}\\cmd.exe", "/d"]
    return [*shell, "/s", "/c", ShellLine(line)] if line else shell


def open_pipe() -> tuple[int, int]:
    return os.pipe()


def open_terminal() -> tuple[int, int]:
    raise OSError(errno.ENOSYS, "a job on Windows has no terminal")


def resize_terminal(descriptor: int, rows: int, columns: int) -> None:
    """Do nothing, since no terminal can be open."""


def raw_terminal() -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def follow_window_size(on_change: Callable[[], object]) -> None:
    """Do nothing, since Windows sends no signal for it."""


def leave_process_group() -> None:
    """Do nothing, since Windows kills no group but a Job Object."""


def network_identity() -> str:
    return socket.gethostname()


def is_stranger(connection: socket.socket) -> bool:
    """Whether a connection over loopback may come from another account."""
    import psutil

    ends = connection.getpeername(), connection.getsockname()
    pids = [each.pid for each in psutil.net_connections("tcp4") if (each.laddr, each.raddr) == ends]
    try:
        return not pids or psutil.Process(pids[0] or 0).username() != psutil.Process().username()
    except psutil.Error:
        return True


def enter_namespaces(runtime_pid: int, variable: str) -> tuple[list[str], dict[str, str]] | None:
    raise OSError(errno.ENOSYS, "Windows has no Apptainer containers")
