"""Shells inside a job, and the terminals at both ends of one."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import socket
import termios
import tty
from collections.abc import Callable, Iterator

from pybatchd.common.platform.linux.accounts.socket_owner import peer_uid
from pybatchd.common.platform.linux.process.processes import read_system_file, with_descendants

HAS_TERMINALS = True
# This holds a slot in place of a job's program, until its standard input ends.
PLACEHOLDER = ["/bin/sh", "-c", "while read -r line; do :; done"]
# Only a shell inside a container can tell which shells that container has.
_BASH_OR_SH = "command -v bash || echo /bin/sh"
_PIPE_BYTES = 2**18
_NAMESPACES = {
    "user": "--user",
    "mnt": "--mount",
    "pid": "--pid",
    "ipc": "--ipc",
    "net": "--net",
    "uts": "--uts",
}


def shell_command(line: str) -> list[str]:
    """Return the command that runs the line, or the user's own shell if the line is empty."""
    if line:
        return ["/bin/sh", "-c", f'exec "$({_BASH_OR_SH})" -c "$1"', "sh", line]
    return ["/bin/sh", "-c", f'exec "$(command -v "${{SHELL:-bash}}" || {_BASH_OR_SH})"']


def open_pipe() -> tuple[int, int]:
    """Return the ends for reading and writing. A large pipe wakes its reader less often."""
    ends = os.pipe()
    # An account may have only so much memory in pipes.
    with contextlib.suppress(OSError):
        fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return ends


def open_terminal() -> tuple[int, int]:
    """Return our end of a new terminal, and the end for a program."""
    return os.openpty()


def resize_terminal(descriptor: int, rows: int, columns: int) -> None:
    with contextlib.suppress(termios.error, OverflowError):
        termios.tcsetwinsize(descriptor, (rows, columns))


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    """Pass every key on standard input through unchanged, Ctrl-C included. What was typed ahead is kept."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        # The terminal may have been closed.
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def follow_window_size(on_change: Callable[[], object]) -> None:
    signal.signal(signal.SIGWINCH, lambda *_: on_change())


def leave_process_group() -> None:
    # A session's leader has its own group already.
    with contextlib.suppress(PermissionError):
        os.setpgid(0, 0)


def network_identity() -> str:
    """Return a text that is the same for all processes that share our loopback interface."""
    boot = read_system_file("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot} {os.readlink('/proc/self/ns/net')}"


def is_stranger(connection: socket.socket) -> bool:
    """Whether a connection over loopback may come from another account."""
    return peer_uid(connection, may_be_half_closed=True) != os.geteuid()


def enter_namespaces(runtime_pid: int, variable: str) -> tuple[list[str], dict[str, str]] | None:
    """Return the words and the environment with which a command joins the container below this process.

    The job's processes are those with that variable. Return None while there is none. Raises OSError.
    """
    if (nsenter := shutil.which("nsenter")) is None:
        raise OSError(errno.ENOENT, "this host lacks nsenter, which util-linux provides")
    for pid in with_descendants([runtime_pid]):
        entries = os.fsdecode(read_system_file(f"/proc/{pid}/environ")).split("\0")
        environment = {name: value for name, _, value in (each.partition("=") for each in entries) if name}
        if variable in environment:
            with contextlib.suppress(FileNotFoundError):
                options = [option for name, option in _NAMESPACES.items() if _has_own_namespace(pid, name)]
                fixed = [f"--target={pid}", "--preserve-credentials", "--root", "--wd"]
                return [nsenter, *fixed, *options, "--"], environment
    return None


def _has_own_namespace(pid: int, name: str) -> bool:
    return os.readlink(f"/proc/{pid}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
