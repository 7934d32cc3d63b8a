"""Starts a process with the C library's posix_spawn, at a fraction of the cost of `subprocess`.

`os.posix_spawn` will not do, because it cannot change the folder, and it holds the GIL until the exec.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Mapping

from pybatchd.common.platform.job_process import Command

# These are the same in glibc and musl.
_SETSIGDEF, _SETSID = 0x04, 0x80
# Only glibc has this.
_SETCGROUP = 0x100
_SIGSET_BYTES = 128
# This is larger than posix_spawnattr_t and posix_spawn_file_actions_t in either library.
_OPAQUE_BYTES = 1024

# PyDLL keeps the GIL, which is cheaper for the calls that never block.
_quick, _blocking = ctypes.PyDLL(None), ctypes.CDLL(None)
# glibc has had this since 2.29.
IS_AVAILABLE = hasattr(_quick, "posix_spawn_file_actions_addchdir_np")
# glibc has had this since 2.39, and it needs Linux 5.7.
CAN_SET_CGROUP = hasattr(_quick, "posix_spawnattr_setcgroup_np")


class _ThreadState(threading.local):
    """Keeps the last environment in its C form, since a thread's next job most often has the same one."""

    def __init__(self) -> None:
        self.actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
        self.attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
        _quick.posix_spawnattr_init(self.attributes)
        _quick.posix_spawnattr_setsigdefault(self.attributes, b"\xff" * _SIGSET_BYTES)
        self.environment: Mapping[str, str] | None = None
        self.entries = _c_strings([])


def _c_strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    """Return a NULL-terminated array. Raise ValueError if a text cannot be a C string."""
    encoded = os.fsencode("\0".join(texts)).split(b"\0") if texts else []
    if len(encoded) != len(texts):
        raise ValueError("embedded null byte")
    return (ctypes.c_char_p * (len(texts) + 1))(*encoded)


_state = _ThreadState()


def posix_spawn(command: Command, added_name: str, added_value: str, cgroup: int | None) -> int:
    """Start the command in a new session, with one more variable and default signals. Return its pid.

    `cgroup` is the open folder of the cgroup of version 2 in which the process is born, if not in ours.
    """
    state = _state
    if state.environment is not command.environment and state.environment != command.environment:
        if any("=" in name for name in command.environment):
            raise ValueError("illegal environment variable name")
        entries = [f"{name}={value}" for name, value in command.environment.items() if name != added_name]
        state.entries, state.environment = _c_strings(["", *entries]), command.environment
    state.entries[0] = os.fsencode(f"{added_name}={added_value}")
    arguments, actions, pid = _c_strings(command.arguments), state.actions, ctypes.c_int()
    attributes = state.attributes
    _quick.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSID | (0 if cgroup is None else _SETCGROUP))
    if cgroup is not None:
        _quick.posix_spawnattr_setcgroup_np(attributes, cgroup)
    _quick.posix_spawn_file_actions_init(actions)
    try:
        error = (
            _quick.posix_spawn_file_actions_adddup2(actions, command.stdin, 0)
            or _quick.posix_spawn_file_actions_adddup2(actions, command.stdout, 1)
            or _quick.posix_spawn_file_actions_adddup2(actions, command.stderr, 2)
            or _quick.posix_spawn_file_actions_addchdir_np(actions, os.fsencode(command.folder))
            or _blocking.posix_spawn(
                ctypes.byref(pid), arguments[0], actions, attributes, arguments, state.entries
            )
        )
    finally:
        _quick.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error), command.arguments[0])
    return pid.value
