"""The Windows API through ctypes, with failures as OSError."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import wintypes
from functools import cache
from typing import Self

SYNCHRONIZE = 0x100000
INFINITE = 0xFFFFFFFF
INVALID_HANDLE = wintypes.HANDLE(-1).value

# Without declared types ctypes cuts handles and pointers to 32 bits.
_TYPES: dict[str, type] = {
    "p": wintypes.LPVOID,
    "s": wintypes.LPCWSTR,
    "u": wintypes.DWORD,
    "i": wintypes.INT,
    "q": ctypes.c_uint64,
}


@cache
def _library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(name, use_last_error=True)


def function(name: str, signature: str) -> Callable[..., int]:
    """Declare an API function, as in `function("kernel32.CloseHandle", "p:i")`.

    The signature has a letter of `_TYPES` for each argument and for the result.
    """
    library, _, entry = name.partition(".")
    arguments, _, result = signature.partition(":")

    @cache
    def load() -> Callable[..., int | None]:
        found = _library(library)[entry]
        found.argtypes, found.restype = [_TYPES[letter] for letter in arguments], _TYPES[result]
        return found

    return lambda *values: load()(*values) or 0


def checked(result: int, path: str | None = None) -> int:
    """Return a function's result, or raise OSError if it is 0 or an invalid handle."""
    if result in (0, INVALID_HANDLE):
        raise windows_error(ctypes.get_last_error(), path)
    return result


def check_status(status: int, subject: str | None = None) -> None:
    """Raise OSError if an NTSTATUS reports a failure."""
    if status:
        raise windows_error(_error_of_status(status), subject)


def windows_error(code: int, subject: str | None = None) -> OSError:
    text = ctypes.FormatError(code).rstrip(". \r\n")
    return OSError(0, f"Windows error {code}" if text == "<no description>" else text, subject, code)


_error_of_status = function("advapi32.LsaNtStatusToWinError", "u:u")
_close = function("kernel32.CloseHandle", "p:i")
_wait = function("kernel32.WaitForSingleObject", "pu:u")
_system_folder = function("kernel32.GetSystemDirectoryW", "pu:u")


class Handle:
    """An open handle, which can be passed directly to an API function."""

    def __init__(self, result: int) -> None:
        """Raises OSError if the call that gave `result` failed."""
        self.value = checked(result)

    @property
    def _as_parameter_(self) -> wintypes.HANDLE:
        return wintypes.HANDLE(self.value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        value, self.value = self.value, 0
        if value:
            _close(value)

    def wait(self, timeout_s: float | None) -> bool:
        """Return whether the handle is signalled within the timeout."""
        return _wait(self, INFINITE if timeout_s is None else round(timeout_s * 1000)) == 0


def made_handle(maker: Callable[..., int], *arguments: object) -> Handle:
    """Call a function that returns a handle through its last parameter."""
    found = wintypes.HANDLE()
    checked(maker(*arguments, ctypes.byref(found)))
    return Handle(found.value or 0)


class CountedText(ctypes.Structure):
    """UNICODE_STRING, whose sizes are in bytes."""

    _fields_ = (("size", wintypes.USHORT), ("room", wintypes.USHORT), ("address", wintypes.LPVOID))

    @classmethod
    def of(cls, text: str) -> Self:
        buffer = ctypes.create_unicode_buffer(text)
        # Unlike an address, the result of a cast keeps the buffer alive.
        return cls(ctypes.sizeof(buffer) - 2, ctypes.sizeof(buffer), ctypes.cast(buffer, wintypes.LPVOID))

    def __str__(self) -> str:
        return ctypes.wstring_at(self.address, self.size // 2) if self.size else ""


def system_folder() -> str:
    """Return the system folder, such as C:\\Windows\\System32, whatever the environment says."""
    buffer = ctypes.create_unicode_buffer(wintypes.MAX_PATH)
    checked(_system_folder(buffer, len(buffer)))
    return buffer.value


def open_files_as_binary() -> None:
    """Make `os.open` binary. Otherwise its descriptors turn LF into CRLF, and end a read at Ctrl-Z."""
    function("ucrtbase._set_fmode", "i:i")(os.O_BINARY)
