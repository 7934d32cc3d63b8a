"""Reading and setting who may use a file, an event or a process. Rights are written in SDDL."""

import ctypes
import os
from ctypes import wintypes
from functools import cache
from pathlib import Path

from pybatchd.common.platform.windows.api.rights import Security, parse_descriptor
from pybatchd.common.platform.windows.api.user_files import open_itself
from pybatchd.common.platform.windows.api.win32 import Handle, checked, function

READ_CONTROL = 0x20000
_MODIFY_STATE = 2
_OWNER, _LIST = 1, 4
_LONGEST_DESCRIPTOR_BYTES = 2**16 + 256

_from_text = function("advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW", "supp:i")
_get_security = function("advapi32.GetKernelObjectSecurity", "pupup:i")
_set_security = function("advapi32.SetKernelObjectSecurity", "pup:i")
_create_folder = function("kernel32.CreateDirectoryW", "sp:i")
_create_event = function("kernel32.CreateEventW", "piis:p")
_open_event = function("kernel32.OpenEventW", "uis:p")
_set_event = function("kernel32.SetEvent", "p:i")


class _Attributes(ctypes.Structure):
    _fields_ = (("size", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("is_inherited", wintypes.BOOL))


@cache
def descriptor_from(rights: str) -> wintypes.LPVOID:
    descriptor = wintypes.LPVOID()
    checked(_from_text(rights, 1, ctypes.byref(descriptor), None))
    return descriptor


def attributes_from(rights: str) -> object:
    """Return a pointer to SECURITY_ATTRIBUTES."""
    return ctypes.pointer(_Attributes(ctypes.sizeof(_Attributes), descriptor_from(rights), False))


def security_of(handle: Handle) -> Security:
    return parse_descriptor(read_descriptor(handle))


def security_of_path(path: str | os.PathLike[str]) -> Security:
    """Return the owner and rights of a path. A link is not followed."""
    with open_itself(path, READ_CONTROL) as handle:
        return security_of(handle)


def read_descriptor(handle: Handle) -> bytes:
    record, size = ctypes.create_string_buffer(_LONGEST_DESCRIPTOR_BYTES), wintypes.DWORD()
    checked(_get_security(handle, _OWNER | _LIST, record, len(record), ctypes.byref(size)))
    return record.raw


def set_rights(handle: Handle | int, rights: str) -> None:
    """Set the rights of this object alone.

    A folder's contents keep their own, because they may be links to anywhere.
    """
    checked(_set_security(handle, _LIST | _OWNER * rights.startswith("O:"), descriptor_from(rights)))


def create_folder(folder: Path, rights: str) -> None:
    """Create a folder that has these rights from the start. Raises FileExistsError."""
    checked(_create_folder(str(folder), attributes_from(rights)), str(folder))


def create_event(name: str, *, for_desktop_users: bool = False) -> Handle:
    """Create an event that its owner and administrators may set, from any session.

    A successful wait clears it.
    """
    rights = "D:(A;;GA;;;OW)(A;;GA;;;BA)(A;;GA;;;SY)" + f"(A;;{_MODIFY_STATE:#x};;;IU)" * for_desktop_users
    return Handle(_create_event(attributes_from(rights), False, False, f"Global\\{name}"))


def set_event(name: str) -> bool:
    """Set the event. Return False if nobody has created it."""
    try:
        with Handle(_open_event(_MODIFY_STATE, False, f"Global\\{name}")) as event:
            return bool(_set_event(event))
    except OSError:
        return False
