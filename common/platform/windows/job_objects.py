"""A Job Object: processes that Windows itself keeps together with all that they start."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import wintypes
from functools import cache

from pybatchd.common.platform.process_handles import KILLED, ProcessHandle
from pybatchd.common.platform.win32 import Handle, checked, function

_ACCOUNTING, _PROCESS_LIST, _EXTENDED_LIMITS = 1, 3, 9
# Without the second, a crashed job would wait for someone to close a dialog.
_KILL_ON_CLOSE, _DIE_ON_UNHANDLED_EXCEPTION = 0x2000, 0x400
_ERROR_MORE_DATA = 234

_create = function("kernel32.CreateJobObjectW", "ps:p")
_set = function("kernel32.SetInformationJobObject", "pipu:i")
_query = function("kernel32.QueryInformationJobObject", "pipup:i")
_assign = function("kernel32.AssignProcessToJobObject", "pp:i")
_is_in = function("kernel32.IsProcessInJob", "ppp:i")
_terminate = function("kernel32.TerminateJobObject", "pu:i")


class _Limits(ctypes.Structure):
    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class JobObject(Handle):
    """Its processes are killed when it is closed, and so when we die."""

    def __init__(self) -> None:
        super().__init__(_create(None, None))
        limits = _Limits(flags=_KILL_ON_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        checked(_set(self, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))

    def add(self, process: ProcessHandle) -> None:
        checked(_assign(self, process))

    def kill(self) -> None:
        _terminate(self, KILLED)

    def cpu_ticks(self) -> tuple[int, int]:
        """User and system time, with that of the processes that have ended."""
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
        """Each is open until the next is asked for. A pid that has passed to a stranger is left out."""
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError), ProcessHandle(pid) as process:
                is_inside = wintypes.BOOL()
                if self.value and _is_in(process, self, ctypes.byref(is_inside)) and is_inside:
                    yield process


@cache
def take_descendants_with_us() -> JobObject:
    """All that this process starts from now on ends when it does, however that happens."""
    job = JobObject()
    with ProcessHandle(os.getpid()) as ourselves:
        job.add(ourselves)
    return job
