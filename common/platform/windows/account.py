"""Who is running, who owns a file, and where an account keeps its data."""

import ctypes
import os
from ctypes import wintypes
from functools import cache

from pybatchd.common.platform.win32 import checked, function

SUPERUSER = "system"
SYSTEM_POOL_FOLDER = os.path.join(os.environ.get("PROGRAMDATA", "C:\\ProgramData"), "pybatchd")

_LONGEST_NAME = 257
_LONGEST_RECORD_BYTES = 256
_OWNER_INFORMATION = 1
_TOKEN_USER, _TOKEN_OWNER = 1, 4
_OWN_TOKEN = -4
_user_name = function("advapi32.GetUserNameW", "pp:i")
_token_information = function("advapi32.GetTokenInformation", "pipup:i")
_file_security = function("advapi32.GetFileSecurityW", "supup:i")
_owner_in = function("advapi32.GetSecurityDescriptorOwner", "ppp:i")
_sid_length = function("advapi32.GetLengthSid", "p:u")


@cache
def account_name(uid: int | None = None) -> str:
    """Our own, in lower case, since Windows keeps the spelling used at logon. Files have no uid here."""
    name, length = ctypes.create_unicode_buffer(_LONGEST_NAME), wintypes.DWORD(_LONGEST_NAME)
    checked(_user_name(name, ctypes.byref(length)))
    return name.value.lower()


def is_superuser() -> bool:
    return account_name() == SUPERUSER


def file_owner(path: os.PathLike[str]) -> str | None:
    """Our name if we made the file. None if another account did, or if it has a second name."""
    if os.lstat(path).st_nlink != 1:
        return None
    record, size = ctypes.create_string_buffer(_LONGEST_RECORD_BYTES), wintypes.DWORD()
    checked(_file_security(os.fspath(path), _OWNER_INFORMATION, record, len(record), ctypes.byref(size)))
    owner, is_default = wintypes.LPVOID(), wintypes.BOOL()
    checked(_owner_in(record, ctypes.byref(owner), ctypes.byref(is_default)))
    return account_name() if owner and _sid_at(owner) in _own_sids() else None


def user_data_folder() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~\\AppData\\Local")


@cache
def _own_sids() -> set[bytes]:
    """What an elevated process makes belongs to the Administrators, who can take any file in any case."""
    administrators = bytes.fromhex("0102 000000000005 20000000 20020000")
    return {_token_sid(_TOKEN_USER), _token_sid(_TOKEN_OWNER), administrators}


def _token_sid(kind: int) -> bytes:
    record, size = ctypes.create_string_buffer(_LONGEST_RECORD_BYTES), wintypes.DWORD()
    checked(_token_information(_OWN_TOKEN, kind, record, len(record), ctypes.byref(size)))
    return _sid_at(wintypes.LPVOID.from_buffer(record))


def _sid_at(address: wintypes.LPVOID) -> bytes:
    return ctypes.string_at(address, _sid_length(address))
