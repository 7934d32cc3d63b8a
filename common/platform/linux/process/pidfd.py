"""Process descriptors, through the system calls themselves.

Python has `os.pidfd_open` only if it was built against recent kernel headers, which conda's builds are not.
"""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ctypes

# Calls that were added since Linux 5.1 have the same number on x86, ARM, POWER, RISC-V and s390.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def open_pidfd(pid: int) -> int:
    """Raises ProcessLookupError if there is no such process."""
    return _system_call(_PIDFD_OPEN, pid, 0)


def signal_pidfd(descriptor: int, number: int) -> None:
    """Raises ProcessLookupError if the process has ended."""
    _system_call(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def _system_call(*arguments: int) -> int:
    import ctypes

    result: int = _libc().syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def _libc() -> ctypes.PyDLL:
    """Load libc on first use, because most commands never need ctypes.

    These calls never block, so PyDLL saves releasing the GIL.
    """
    import ctypes

    return ctypes.PyDLL(None, use_errno=True)
