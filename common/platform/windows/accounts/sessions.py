"""Running a process as another account, with its profile and its own variables."""

from __future__ import annotations

import ctypes
import msvcrt
import os
import subprocess
from collections.abc import Mapping, Sequence
from ctypes import wintypes

from pybatchd.common.platform.windows.accounts import logons
from pybatchd.common.platform.windows.api.command_lines import command_line
from pybatchd.common.platform.windows.api.process_handles import (
    BACKUP_PRIVILEGE,
    RESTORE_PRIVILEGE,
    enable_privileges,
)
from pybatchd.common.platform.windows.api.win32 import Handle, checked, function

_NO_DIALOGS = 1
_UNICODE_ENVIRONMENT, _EXTENDED_STARTUP = 0x400, 0x80000
_HANDLE_LIST = 0x20002
_ERROR_FILE_NOT_FOUND = 2

_load_profile = function("userenv.LoadUserProfileW", "pp:i")
_unload_profile = function("userenv.UnloadUserProfile", "pp:i")
_delete_profile = function("userenv.DeleteProfileW", "sss:i")
_create_block = function("userenv.CreateEnvironmentBlock", "ppi:i")
_destroy_block = function("userenv.DestroyEnvironmentBlock", "p:i")
_begin_attributes = function("kernel32.InitializeProcThreadAttributeList", "puup:i")
_set_attribute = function("kernel32.UpdateProcThreadAttribute", "puppppp:i")
_create_process = function("advapi32.CreateProcessAsUserW", "pspppiupspp:i")


class _Profile(ctypes.Structure):
    _fields_ = (
        ("size", wintypes.DWORD),
        ("flags", wintypes.DWORD),
        ("user", wintypes.LPWSTR),
        ("paths", wintypes.LPWSTR * 4),
        ("registry", wintypes.HANDLE),
    )


class _Startup(ctypes.Structure):
    _fields_ = (
        ("size", wintypes.DWORD),
        ("reserved", wintypes.LPWSTR),
        ("desktop", wintypes.LPWSTR),
        ("title", wintypes.LPWSTR),
        ("window", wintypes.DWORD * 7),
        ("flags", wintypes.DWORD),
        ("unused_words", wintypes.WORD * 2),
        ("unused_address", wintypes.LPVOID),
        ("streams", wintypes.HANDLE * 3),
        ("attributes", wintypes.LPVOID),
    )


class _Started(ctypes.Structure):
    _fields_ = (("handles", wintypes.HANDLE * 2), ("pid", wintypes.DWORD), ("thread", wintypes.DWORD))


class Session:
    """A logon session. Windows makes the account's profile at its first logon."""

    def __init__(self, sid: str, name: str) -> None:
        self._token = logons.token_for(sid)
        self._profile = _Profile(ctypes.sizeof(_Profile), _NO_DIALOGS, name)
        self._handles: list[Handle] = []
        enable_privileges(BACKUP_PRIVILEGE, RESTORE_PRIVILEGE)
        try:
            checked(_load_profile(self._token, ctypes.byref(self._profile)), f"the profile of {name}")
        except OSError:
            self._token.close()
            raise

    def close(self) -> None:
        """End the logon. Call this after its process has ended."""
        if self._token.value:
            _unload_profile(self._token, self._profile.registry)
        for handle in (self._token, *self._handles):
            handle.close()

    def variables(self) -> dict[str, str]:
        block, found = wintypes.LPVOID(), {}
        checked(_create_block(ctypes.byref(block), self._token, False))
        address = block.value or 0
        while entry := ctypes.wstring_at(address):
            name, _, value = entry.partition("=")
            found[name] = value
            address += len(entry.encode("utf-16-le", "surrogatepass")) + 2
        _destroy_block(block)
        return found

    def start(self, command: Sequence[str], folder: str, extra: Mapping[str, str], output: int) -> int:
        """Start a process that inherits only `output`. Return its pid, which is not reused before `close`."""
        line, variables = command_line(command, {**self.variables(), **extra})
        entries = sorted(variables.items(), key=lambda entry: entry[0].upper())
        block = ctypes.create_unicode_buffer("".join(f"{name}={value}\0" for name, value in entries if name))
        flags, started = subprocess.CREATE_NO_WINDOW | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUP, _Started()
        with open(os.devnull, "rb") as nothing:
            stdin, stdout = map(msvcrt.get_osfhandle, (nothing.fileno(), output))
            inherited = (wintypes.HANDLE * 2)(stdin, stdout)
            attributes = _passing_on_only(inherited)
            # With an empty name, it gets a desktop of its own in place of SYSTEM's.
            startup = _Startup(ctypes.sizeof(_Startup), desktop="", flags=subprocess.STARTF_USESTDHANDLES)
            startup.streams[:], startup.attributes = (stdin, stdout, stdout), ctypes.addressof(attributes)
            program = (self._token, None, ctypes.create_unicode_buffer(line), None, None, True, flags)
            places = (block, folder, ctypes.byref(startup), ctypes.byref(started))
            checked(_create_process(*program, *places), command[0])
        self._handles += map(Handle, started.handles)
        return int(started.pid)


def delete_profile(sid: str) -> bool:
    """Delete the account's profile, with its TEMP, APPDATA and registry. Return False while it is in use."""
    return bool(_delete_profile(sid, None, None)) or ctypes.get_last_error() == _ERROR_FILE_NOT_FOUND


def _passing_on_only(handles: ctypes.Array[wintypes.HANDLE]) -> ctypes.Array[ctypes.c_char]:
    size = ctypes.c_size_t()
    _begin_attributes(None, 1, 0, ctypes.byref(size))
    attributes = ctypes.create_string_buffer(size.value)
    checked(_begin_attributes(attributes, 1, 0, ctypes.byref(size)))
    checked(_set_attribute(attributes, 0, _HANDLE_LIST, handles, ctypes.sizeof(handles), None, None))
    for handle in handles:
        os.set_handle_inheritable(handle or 0, True)
    return attributes
