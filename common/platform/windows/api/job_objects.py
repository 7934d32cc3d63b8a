"""A Job Object: processes that Windows itself keeps together with all that they start."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import wintypes
from functools import cache

from pybatchd.common.platform.windows.api.process_handles import KILLED, ProcessHandle
from pybatchd.common.platform.windows.api.win32 import INVALID_HANDLE, Handle, checked, function

_ACCOUNTING, _PROCESS_LIST, _COMPLETION_PORT, _EXTENDED_LIMITS = 1, 3, 7, 9
# Without the second, a crashed job would wait for someone to close a dialog.
_KILL_ON_CLOSE, _DIE_ON_UNHANDLED_EXCEPTION = 0x2000, 0x400
_LIMIT_JOB_MEMORY = 0x200
MEMORY_LIMIT_MESSAGE = 10
_ERROR_MORE_DATA = 234

_create = function("kernel32.CreateJobObjectW", "ps:p")
_set = function("kernel32.SetInformationJobObject", "pipu:i")
_query = function("kernel32.QueryInformationJobObject", "pipup:i")
_assign = function("kernel32.AssignProcessToJobObject", "pp:i")
_is_in = function("kernel32.IsProcessInJob", "ppp:i")
_terminate = function("kernel32.TerminateJobObject", "pu:i")
_create_port = function("kernel32.CreateIoCompletionPort", "pppu:p")
_next_message = function("kernel32.GetQueuedCompletionStatus", "ppppu:i")


class _Limits(ctypes.Structure):
    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("process_memory", ctypes.c_size_t),
        ("job_memory", ctypes.c_size_t),
        ("peak_memory", ctypes.c_size_t * 2),
    )


class JobObject(Handle):
    """A Job Object whose processes are killed when it is closed, which also happens when we die."""

    def __init__(self) -> None:
        super().__init__(_create(None, None))
        # Where Windows reports on a job that has a memory limit.
        self.port: Handle | None = None
        self._has_hit_limit = False
        self._set_limits(_Limits())

    def close(self) -> None:
        if self.port:
            self.port.close()
        super().close()

    def limit_memory(self, committed_bytes: int) -> None:
        """Make any allocation fail that would take the job's processes past this limit."""
        self.port = Handle(_create_port(INVALID_HANDLE, None, None, 1))
        link = (wintypes.HANDLE * 2)(None, self.port.value)
        checked(_set(self, _COMPLETION_PORT, link, ctypes.sizeof(link)))
        self._set_limits(_Limits(flags=_LIMIT_JOB_MEMORY, job_memory=committed_bytes))

    def has_hit_memory_limit(self) -> bool:
        message, unused = wintypes.DWORD(), ctypes.byref(wintypes.LPVOID())
        while self.port and _next_message(self.port, ctypes.byref(message), unused, unused, 0):
            self._has_hit_limit |= message.value == MEMORY_LIMIT_MESSAGE
        return self._has_hit_limit

    def _set_limits(self, limits: _Limits) -> None:
        limits.flags |= _KILL_ON_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION
        checked(_set(self, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))

    def add(self, process: ProcessHandle) -> None:
        checked(_assign(self, process))

    def kill(self) -> None:
        _terminate(self, KILLED)

    def cpu_ticks(self) -> tuple[int, int]:
        """Return user and system time, with that of the processes that have ended."""
        record = (ctypes.c_int64 * 6)()
        if self.value:
            _query(self, _ACCOUNTING, record, ctypes.sizeof(record), None)
        return record[0], record[1]

    def pids(self) -> list[int]:
        room = 64
        # A null handle would stand for the job that we are in ourselves.
        while self.value:
            counts = wintypes.DWORD * 2
            record = ctypes.create_string_buffer(
                ctypes.sizeof(counts) + room * ctypes.sizeof(ctypes.c_size_t)
            )
            if _query(self, _PROCESS_LIST, record, len(record), None):
                listed = counts.from_buffer(record)[1]
                return list((ctypes.c_size_t * listed).from_buffer(record, ctypes.sizeof(counts)))
            if ctypes.get_last_error() != _ERROR_MORE_DATA:
                break
            room *= 4
        return []

    def members(self) -> Iterator[ProcessHandle]:
        """Yield each process, open until the next is asked for.

        A pid that has passed to another process is skipped.
        """
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError), ProcessHandle(pid) as process:
                is_inside = wintypes.BOOL()
                if self.value and _is_in(process, self, ctypes.byref(is_inside)) and is_inside:
                    yield process


@cache
def take_descendants_with_us() -> JobObject:
    """Make every process that we start from now on end when we do, however that happens."""
    job = JobObject()
    with ProcessHandle(os.getpid()) as ourselves:
        job.add(ourselves)
    return job
