"""An open handle on a process, which keeps its pid from passing to another."""

from __future__ import annotations

import ctypes
import errno
import socket
import threading
from ctypes import wintypes
from functools import cache

from pybatchd.common.platform.windows.api.win32 import SYNCHRONIZE, Handle, checked, function

TO_WATCH = SYNCHRONIZE | 0x1000
# This adds the rights to terminate, read memory, join a job, set and query information, and suspend.
TO_CONTROL = TO_WATCH | 0x1 | 0x10 | 0x100 | 0x200 | 0x400 | 0x800
TICKS_PER_SECOND = 10**7
# A shell on Linux reports this status after SIGKILL.
KILLED = 137
BACKUP_PRIVILEGE, RESTORE_PRIVILEGE, _DEBUG_PRIVILEGE = 17, 18, 20
_BELOW_NORMAL = 0x4000

_open = function("kernel32.OpenProcess", "uiu:p")
_times = function("kernel32.GetProcessTimes", "ppppp:i")
_exit_code = function("kernel32.GetExitCodeProcess", "pp:i")
_terminate = function("kernel32.TerminateProcess", "pu:i")
_memory = function("kernel32.K32GetProcessMemoryInfo", "ppu:i")
_adjust_privilege = function("ntdll.RtlAdjustPrivilege", "uiip:i")
_set_priority = function("kernel32.SetPriorityClass", "pu:i")
_suspend = function("ntdll.NtSuspendProcess", "p:i")
_resume = function("ntdll.NtResumeProcess", "p:i")


class ProcessHandle(Handle):
    def __init__(self, pid: int, access: int = TO_CONTROL) -> None:
        """Raises ProcessLookupError if there is no such process, or it is not ours to touch."""
        # The master and an administrator's commands need it for the service's daemons.
        enable_privileges(_DEBUG_PRIVILEGE)
        if not (value := _open(access, False, pid)):
            raise ProcessLookupError(errno.ESRCH, f"No process {pid}")
        super().__init__(value)
        self.pid = pid
        self._bell: socket.socket | None = None

    def close(self) -> None:
        if self._bell:
            self._bell.close()
        super().close()

    def fileno(self) -> int:
        """Return a socket that becomes readable when the process ends.

        An event loop can wait for nothing else.
        """
        if self._bell is None:
            self._bell, far_end = socket.socketpair()
            watched = ProcessHandle(self.pid, TO_WATCH)
            threading.Thread(target=_close_at_exit, args=(watched, far_end), daemon=True).start()
        return self._bell.fileno()

    def exit_code(self) -> int | None:
        """Return the unsigned exit code, or None while the process runs."""
        if not self.wait(0):
            return None
        code = wintypes.DWORD()
        checked(_exit_code(self, ctypes.byref(code)))
        return code.value

    def ticks(self) -> tuple[int, int, int]:
        """Return the process's creation time, and its user and system CPU time."""
        created, exited, system, user = (ctypes.c_uint64() for _ in range(4))
        _times(self, *map(ctypes.byref, (created, exited, system, user)))
        return created.value, user.value, system.value

    def resident_kib(self) -> tuple[int, int]:
        """Return the process's working set now, and at its peak."""
        counters = _MemoryCounters()
        _memory(self, ctypes.byref(counters), ctypes.sizeof(counters))
        return counters.working_set >> 10, counters.peak_working_set >> 10

    def lower_priority(self) -> None:
        """Lower the priority of the process, and so of its future children."""
        _set_priority(self, _BELOW_NORMAL)

    def suspend(self) -> None:
        _suspend(self)

    def resume(self) -> None:
        """Undo one `suspend`, or a suspended start."""
        _resume(self)

    def kill(self) -> None:
        _terminate(self, KILLED)


class _MemoryCounters(ctypes.Structure):
    _fields_ = (
        ("size", wintypes.DWORD),
        ("page_faults", wintypes.DWORD),
        ("peak_working_set", ctypes.c_size_t),
        ("working_set", ctypes.c_size_t),
        ("others", ctypes.c_size_t * 6),
    )


@cache
def enable_privileges(*numbers: int) -> None:
    """Enable those of these privileges that we hold."""
    for number in numbers:
        _adjust_privilege(number, True, False, ctypes.byref(wintypes.BOOL()))


def _close_at_exit(process: ProcessHandle, far_end: socket.socket) -> None:
    with process, far_end:
        process.wait(None)
