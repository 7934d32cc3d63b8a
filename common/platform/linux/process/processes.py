"""Processes as /proc shows them. Any may end at any moment, and then reads as absent."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import NamedTuple

from pybatchd.common.platform.linux.process.clock import steady_time
from pybatchd.common.platform.linux.process.pidfd import open_pidfd, signal_pidfd

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024
# Every job's environment has this mark, which shows the job that an orphan belongs to.
MARK_VARIABLE = "PYBATCHD_CONTAINER"
_MARK_PREFIX = f"\0{MARK_VARIABLE}=".encode()
_PAUSE_S = 0.005
# If the kernel does not list children, `adopted_pids` returns every child of ours.
LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class Process(NamedTuple):
    pid: int
    # The start time, in ticks since boot. Together with the pid, it identifies the process for ever.
    born: int
    parent: int
    session: int
    is_dead: bool
    # The times include those of the children that the process has waited for.
    user_ticks: int
    system_ticks: int
    # These two figures leave out its children.
    own_ticks: int
    page_faults: int


class Memory(NamedTuple):
    # Private, shared and swapped memory.
    used_kib: int
    # The resident pages of mapped files.
    file_kib: int
    # The highest resident size, which includes pages of files.
    peak_kib: int


def ticks_now() -> int:
    return int(steady_time() * TICKS_PER_SECOND)


def read_system_file(path: str) -> bytes:
    """Return the file's bytes, or nothing if it is gone or we may not read it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        # A cgroup that is removed while its file is open gives ENODEV.
        if error.errno not in (errno.ENOENT, errno.ESRCH, errno.EACCES, errno.EPERM, errno.ENODEV):
            raise
        return b""


def find_process(pid: int) -> Process | None:
    fields = read_system_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    user, system, children_user, children_system = map(int, fields[11:15])
    # A process whose first thread has ended shows as a zombie while the others work on.
    is_dead = fields[0] in b"ZX" and int(fields[17]) <= 1
    born, parent, session = int(fields[19]), int(fields[1]), int(fields[3])
    ticks = (user + children_user, system + children_system, user + system)
    return Process(pid, born, parent, session, is_dead, *ticks, int(fields[7]) + int(fields[9]))


def all_processes() -> list[Process]:
    return [found for name in os.listdir("/proc") if name.isdigit() and (found := find_process(int(name)))]


def adopted_pids() -> list[int]:
    """Return our children, except those that a living worker thread started.

    Orphans go to the first thread.
    """
    ours = os.getpid()
    if LISTS_CHILDREN:
        # This runs after every job, and nearly always finds none. Each system call would yield to other
        # threads.
        if not os.pread(_own_children_file(ours), 1, 0):
            return []
        return list(map(int, read_system_file(f"/proc/{ours}/task/{ours}/children").split()))
    return [process.pid for process in all_processes() if process.parent == ours]


@cache
def _own_children_file(pid: int) -> int:
    return os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)


def with_descendants(pids: Iterable[int]) -> dict[int, Process]:
    table = None if LISTS_CHILDREN else all_processes()
    found: dict[int, Process] = {}
    pending = list(pids)
    while pending:
        pid = pending.pop()
        if pid not in found and (process := find_process(pid)):
            found[pid] = process
            pending += _children(pid) if table is None else [p.pid for p in table if p.parent == pid]
    return found


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    lists = (read_system_file(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listed in lists for child in listed.split()]


def mark_of(pid: int) -> str:
    environment = b"\0" + read_system_file(f"/proc/{pid}/environ")
    return environment.partition(_MARK_PREFIX)[2].partition(b"\0")[0].decode("ascii", "replace")


def signal_process(process: Process, number: signal.Signals) -> None:
    """Signal the process, but never another that has taken over its pid."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        handle = open_pidfd(process.pid)
        try:
            if (current := find_process(process.pid)) and current.born == process.born:
                signal_pidfd(handle, number)
        finally:
            os.close(handle)


def kill_processes(victims: Collection[Process]) -> None:
    """Kill the processes.

    All are stopped first, or a script would see its child die and go on to its next line.
    """
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in victims:
            signal_process(process, number)


def repeat_until(is_done: Callable[[], bool], patience_s: float) -> bool:
    """Repeat a round of killing or clearing up until it is done. Return False if the time runs out."""
    deadline = time.monotonic() + patience_s
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_S)
    return True


def memory_of(pid: int) -> Memory:
    status = read_system_file(f"/proc/{pid}/status")
    file_kib = _figure(status, b"RssFile")
    used_kib = _figure(status, b"VmRSS") - file_kib + _figure(status, b"VmSwap")
    return Memory(used_kib, file_kib, _figure(status, b"VmHWM"))


def proportional_kib(pid: int) -> int:
    """Return the used memory with each shared page split among its users. It is slow for a large process."""
    rollup = read_system_file(f"/proc/{pid}/smaps_rollup")
    kinds = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
    return sum(_figure(rollup, kind) for kind in kinds) or memory_of(pid).used_kib


def most_faulted_kib(page_faults: int) -> int:
    """Return how much memory that many faults explain. A fault maps one new page, or many of a file."""
    return sys.maxsize if _uses_huge_pages() else page_faults * _PAGE_KIB


@cache
def _uses_huge_pages() -> bool:
    return b"[always]" in read_system_file("/sys/kernel/mm/transparent_hugepage/enabled")


def host_available_kib() -> int:
    """Return the memory that programs could still get, counting swap."""
    figures = read_system_file("/proc/meminfo")
    return _figure(figures, b"MemAvailable") + _figure(figures, b"SwapFree")


def _figure(text: bytes, name: bytes) -> int:
    words = text.partition(b"\n" + name + b":")[2].split(maxsplit=1)
    return int(words[0]) if words else 0
