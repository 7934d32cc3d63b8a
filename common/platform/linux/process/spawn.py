"""Starting a job's process cheaply and in a clean state, and collecting it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pybatchd.common.platform.job_process import Command
from pybatchd.common.platform.linux.process import posix_spawn
from pybatchd.common.platform.linux.process.pidfd import open_pidfd, signal_pidfd
from pybatchd.common.platform.linux.process.processes import MARK_VARIABLE, memory_of

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_PR_SET_CHILD_SUBREAPER = 36
_LIMITS = {"stack": resource.RLIMIT_STACK, "core": resource.RLIMIT_CORE}
_STDERR = 2
_SPARE_DESCRIPTORS = 256
_BUSY_PAUSES_S = (0.001, 0.01, 0.1, 0.4, 1.5)


class Ending(NamedTuple):
    """How a process ended, and what it used together with the children that it waited for."""

    code: int | None
    signal: int | None
    user_cpu_s: float
    system_cpu_s: float
    # The peak of the largest of those processes, including pages of files. It is 0 if unknown.
    peak_memory_kib: int
    page_faults: int
    # What they read from disks and wrote to files.
    disk_traffic_kib: int


def prepare_to_spawn(open_files: int) -> None:
    """Give this process the state that jobs inherit, and make it the parent of their orphans."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            # A handler, unlike "ignore", does not outlive exec. subprocess resets the two left out.
            signal.signal(number, signal.SIG_DFL if number == signal.SIGCHLD else lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python opens its own descriptors so that an exec closes them, but we may have inherited others.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, descriptor <= _STDERR)
    _limit_open_files(open_files)
    _set_soft_limits({"stack": -1, "core": 0})
    zero = ctypes.c_ulong(0)
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), zero, zero, zero):
        raise OSError(ctypes.get_errno(), "cannot adopt the orphans of jobs")


def make_room_for_descriptors(count: int) -> None:
    """Raise the limit on open files only if this process would run out, because jobs inherit it."""
    if count + _SPARE_DESCRIPTORS > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        _limit_open_files(2 * (count + _SPARE_DESCRIPTORS))


def _limit_open_files(count: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _set_soft_limits(limits: Mapping[str, int]) -> None:
    for name, wanted in limits.items():
        hard = resource.getrlimit(_LIMITS[name])[1]
        is_allowed = 0 <= wanted <= (hard if hard >= 0 else sys.maxsize)
        resource.setrlimit(_LIMITS[name], (wanted if is_allowed else hard, hard))


def retry_while_busy(start: Callable[[], Child]) -> Child:
    """Start a program, and retry while it is busy.

    A program that we have just written is busy until every child that was forked meanwhile has called exec.
    """
    for pause_s in _BUSY_PAUSES_S:
        try:
            return start()
        except OSError as error:
            if error.errno != errno.ETXTBSY:
                raise
        time.sleep(pause_s)
    return start()


def can_be_born_in(cgroup: int) -> bool:
    """Try whether this C library and this kernel can start a process in the cgroup with that open folder."""
    if not posix_spawn.CAN_SET_CGROUP:
        return False
    with contextlib.suppress(OSError), open(os.devnull, "r+b") as null:
        command = Command(["/bin/sh", "-c", ""], {}, "/", null.fileno(), null.fileno(), null.fileno())
        return os.waitpid(_spawn(command, "", cgroup), 0)[1] == 0
    return False


def _spawn(command: Command, mark: str, cgroup: int | None) -> int:
    if posix_spawn.IS_AVAILABLE and not command.limits:
        return posix_spawn.posix_spawn(command, MARK_VARIABLE, mark, cgroup)
    assert cgroup is None
    # A job with limits of its own needs a real fork, so that they can be set before the exec.
    process = subprocess.Popen(
        command.arguments,
        env={**command.environment, MARK_VARIABLE: mark},
        cwd=command.folder,
        stdin=command.stdin,
        stdout=command.stdout,
        stderr=command.stderr,
        start_new_session=True,
        preexec_fn=(lambda: _set_soft_limits(command.limits)) if command.limits else None,
    )
    # Otherwise subprocess would reap the process, and lose what it used.
    process.returncode = 0
    return process.pid


class Child:
    """A process in a session of its own. `handle` becomes readable when it ends."""

    def __init__(self, command: Command, mark: str = "", cgroup: int | None = None) -> None:
        """Start it. A `cgroup` must have passed `can_be_born_in`, and rules out a command with limits."""
        self.pid = _spawn(command, mark, cgroup)
        self.started_at = time.time()
        try:
            self.handle = open_pidfd(self.pid)
        except OSError:
            os.killpg(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            raise

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            signal_pidfd(self.handle, number)

    def has_exited(self, within_s: float = 0.0) -> bool:
        poll = select.poll()
        poll.register(self.handle, select.POLLIN)
        return bool(poll.poll(within_s * 1000))

    def close(self) -> None:
        os.close(self.handle)


class _OurPeak:
    """The starter's own peak memory.

    A child's peak starts at its parent's, so it only counts when it is above ours. Our own `ru_maxrss` will
    not do, since it started at our parent's in the same way.
    """

    _MARGIN_KIB = 1024
    _known_kib = 0

    def is_below(self, peak_kib: int) -> bool:
        if peak_kib > self._known_kib + self._MARGIN_KIB:
            self._known_kib = memory_of(os.getpid()).peak_kib
        return 0 < self._known_kib < peak_kib - self._MARGIN_KIB


_OUR_PEAK = _OurPeak()


def collect(pid: int) -> Ending | None:
    """Reap a child of ours. Return None if it is still alive, or was reaped before."""
    try:
        found, status, used = os.wait4(pid, os.WNOHANG)
    except ChildProcessError:
        return None
    if not found:
        return None
    code = os.waitstatus_to_exitcode(status)
    return Ending(
        code if code >= 0 else None,
        -code if code < 0 else None,
        used.ru_utime,
        used.ru_stime,
        used.ru_maxrss if _OUR_PEAK.is_below(used.ru_maxrss) else 0,
        used.ru_minflt + used.ru_majflt,
        (used.ru_inblock + used.ru_oublock) // 2,
    )
