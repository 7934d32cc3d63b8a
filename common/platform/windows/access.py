"""Who may use what we create, written in Windows' security descriptor language (SDDL)."""

import ctypes
from ctypes import wintypes
from functools import cache
from pathlib import Path

from pybatchd.common.platform.win32 import Handle, checked, function

_from_text = function("advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW", "supp:i")
_create_folder = function("kernel32.CreateDirectoryW", "sp:i")
_create_event = function("kernel32.CreateEventW", "piis:p")
_open_event = function("kernel32.OpenEventW", "uis:p")
_set_event = function("kernel32.SetEvent", "p:i")
_MODIFY_STATE = 2


class _Attributes(ctypes.Structure):
    _fields_ = (("size", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("is_inherited", wintypes.BOOL))


@cache
def _attributes(rights: str) -> _Attributes:
    descriptor = wintypes.LPVOID()
    checked(_from_text(rights, 1, ctypes.byref(descriptor), None))
    return _Attributes(ctypes.sizeof(_Attributes), descriptor, False)


def create_folder(folder: Path, rights: str) -> None:
    """It has them from its first moment. Raises FileExistsError."""
    checked(_create_folder(str(folder), ctypes.byref(_attributes(rights))), str(folder))


def create_event(name: str, *, for_desktop_users: bool = False) -> Handle:
    """One that its owner and administrators may set, from any session. A successful wait clears it."""
    rights = "D:(A;;GA;;;OW)(A;;GA;;;BA)(A;;GA;;;SY)" + f"(A;;{_MODIFY_STATE:#x};;;IU)" * for_desktop_users
    return Handle(_create_event(ctypes.byref(_attributes(rights)), False, False, f"Global\\{name}"))


def set_event(name: str) -> bool:
    """False if nobody has created it."""
    try:
        with Handle(_open_event(_MODIFY_STATE, False, f"Global\\{name}")) as event:
            return bool(_set_event(event))
    except OSError:
        return False
