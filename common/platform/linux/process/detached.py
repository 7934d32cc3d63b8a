"""Starting a process that outlives its parent, and signalling it with no risk of hitting a reused pid."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pybatchd.common.platform.linux.accounts.local_accounts import Account
from pybatchd.common.platform.linux.process.daemon_process import STACK_DUMP_SIGNAL
from pybatchd.common.platform.linux.process.pidfd import open_pidfd, signal_pidfd

# This signal tells a master to look at the pool's run folder.
WAKE_SIGNAL = signal.SIGHUP


class Process:
    """A handle on one process, child or not. Its `fileno` is readable once the process has ended."""

    def __init__(self, pid: int, child: subprocess.Popen[bytes] | None = None) -> None:
        """Raises ProcessLookupError if there is no such process."""
        self.pid = pid
        self._child = child
        self._descriptor = open_pidfd(pid)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def wait(self, timeout_s: float) -> bool:
        """Return whether the process has ended within the timeout."""
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(timeout_s * 1000))

    def exit_status(self) -> int | None:
        """Return the exit status, which is negative for a signal.

        It is None while the process runs, and for one that is not our child.
        """
        return self._child.poll() if self._child else None

    def wake(self) -> None:
        self._send(WAKE_SIGNAL)

    def terminate(self) -> None:
        self._send(signal.SIGTERM, signal.SIGCONT)

    def dump_stack(self) -> None:
        self._send(STACK_DUMP_SIGNAL, signal.SIGCONT)

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def kill_group(self) -> None:
        """Kill a child and what it started. Until it is reaped, its group number cannot be reused."""
        if self._child and self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def _send(self, *numbers: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            for number in numbers:
                signal_pidfd(self._descriptor, number)


def start_detached(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    output: Path,
    account: Account | None = None,
) -> Process:
    """Start a command in a session of its own, with no terminal and no pipe.

    All that it prints goes to `output`. Only root can name an `account` to run it as.
    """
    descriptor = open_output(output)
    try:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            user=account.uid if account else None,
            group=account.gid if account else None,
            extra_groups=account.groups if account else None,
            umask=0o022 if account else -1,
        )
    finally:
        os.close(descriptor)
    return Process(child.pid, child)


def open_output(path: Path) -> int:
    """Open the file that takes what a daemon prints. A full disk must not keep the daemon down."""
    try:
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)


def reset_signals() -> None:
    """Undo what a shell or `nohup` ignored or blocked, which daemons and jobs would inherit."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(WAKE_SIGNAL, lambda *_: None)


def describe_exit(status: int | None) -> str:
    if status is None:
        return "ended, for a reason that only the master that started it could see"
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
