"""Learning which account is at the other end of a loopback connection.

Windows tells that only of a named pipe. So the caller makes one, named after this very connection. The daemon
reads its owner and writes a byte, and from that the caller learns who wrote it.
"""

from __future__ import annotations

import ctypes
import re
import socket
from ctypes import wintypes

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.accounts.account import account_name
from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.rights import ADMINISTRATORS
from pybatchd.common.platform.windows.api.win32 import Handle, checked, function, made_handle

# These rights allow writing data and attributes, and reading the owner, but not adding a pipe instance.
_TO_ANSWER = 0x120182
_INBOUND_AND_FIRST = 0x1 | 0x80000
_NO_WAITING, _NO_REMOTE_CLIENTS = 0x1, 0x8
# The pipe's maker may learn who we are, and cannot act as us.
_IDENTIFICATION_ONLY = 0x100000 | 0x10000
_OPEN_EXISTING = 3
_OWN_THREAD, _TOKEN_QUERY = -2, 8
_BUFFER_BYTES = 64
_LABEL = re.compile(r"[0-9a-f.-]{1,100}")

_create_pipe = function("kernel32.CreateNamedPipeW", "suuuuuup:p")
_open_pipe = function("kernel32.CreateFileW", "suupuup:p")
_set_mode = function("kernel32.SetNamedPipeHandleState", "pppp:i")
_read = function("kernel32.ReadFile", "ppupp:i")
_write = function("kernel32.WriteFile", "ppupp:i")
_impersonate = function("advapi32.ImpersonateNamedPipeClient", "p:i")
_open_thread_token = function("advapi32.OpenThreadToken", "puip:i")
_revert = function("advapi32.RevertToSelf", ":i")


class Introduction:
    """The caller's side of authentication, which lasts as long as the greeting.

    Both ends must compute the same `label`.
    """

    def __init__(self, connection: socket.socket, label: str) -> None:
        # Windows accepts no owner that our token does not hold.
        owner = ADMINISTRATORS if directory.is_elevated() else directory.own_sid()
        rights = access.attributes_from(f"O:{owner}D:(A;;{_TO_ANSWER:#x};;;AU)")
        modes = (_INBOUND_AND_FIRST, _NO_WAITING | _NO_REMOTE_CLIENTS)
        self._pipe = Handle(_create_pipe(_pipe_name(label), *modes, 1, 0, _BUFFER_BYTES, 0, rights))

    def close(self) -> None:
        self._pipe.close()

    def answerer(self) -> str | None:
        """Return the daemon's account, once it has answered."""
        try:
            checked(
                _read(self._pipe, ctypes.create_string_buffer(1), 1, ctypes.byref(wintypes.DWORD()), None)
            )
            return account_name(writer_sid(self._pipe))
        except OSError:
            return None


def caller_account(connection: socket.socket, label: str) -> str | None:
    """Return the caller's account, without waiting. The daemon calls this."""
    if not _LABEL.fullmatch(label):
        return None
    try:
        opened = _open_pipe(
            _pipe_name(label), _TO_ANSWER, 0, None, _OPEN_EXISTING, _IDENTIFICATION_ONLY, None
        )
        with Handle(opened) as pipe:
            owner = access.security_of(pipe).owner
            checked(_set_mode(pipe, ctypes.byref(wintypes.DWORD(_NO_WAITING)), None, None))
            checked(_write(pipe, b".", 1, ctypes.byref(wintypes.DWORD()), None))
    except OSError:
        return None
    return account_name(owner) if owner else None


def writer_sid(pipe: Handle) -> str:
    checked(_impersonate(pipe))
    try:
        token = made_handle(_open_thread_token, _OWN_THREAD, _TOKEN_QUERY, True)
    finally:
        _revert()
    with token:
        return directory.sid_of_token(token)


def _pipe_name(label: str) -> str:
    return f"\\\\.\\pipe\\pybatchd-{label}"
