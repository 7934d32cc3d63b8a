"""Who is running, who owns a file, and where an account keeps its data."""

import ctypes
import os
from ctypes import wintypes
from functools import cache

from pybatchd.common.platform.service_record import installed_folder
from pybatchd.common.platform.win32 import checked, function, system_folder

SUPERUSER = "an administrator"
# Any user could plant a pool in ProgramData, so without the service it is looked for where none can.
SYSTEM_POOL_FOLDER = installed_folder() or os.path.join(system_folder(), "pybatchd")

_LONGEST_NAME = 257
_LONGEST_RECORD_BYTES = 256
_OWNER_INFORMATION = 1
_TOKEN_USER = 1
_OWN_TOKEN = -4
_ADMINISTRATORS = bytes.fromhex("0102 000000000005 20000000 20020000")
_user_name = function("advapi32.GetUserNameW", "pp:i")
_token_information = function("advapi32.GetTokenInformation", "pipup:i")
_file_security = function("advapi32.GetFileSecurityW", "supup:i")
_owner_in = function("advapi32.GetSecurityDescriptorOwner", "ppp:i")
_is_administrator = function("shell32.IsUserAnAdmin", ":i")
_sid_length = function("advapi32.GetLengthSid", "p:u")


@cache
def account_name(uid: int | None = None) -> str:
    """Our own, in lower case, since Windows keeps the spelling used at logon. Files have no uid here."""
    name, length = ctypes.create_unicode_buffer(_LONGEST_NAME), wintypes.DWORD(_LONGEST_NAME)
    checked(_user_name(name, ctypes.byref(length)))
    return name.value.lower()


def is_superuser() -> bool:
    """Whether we are elevated."""
    return bool(_is_administrator())


def file_owner(path: os.PathLike[str]) -> str | None:
    """Our name if we made the file, or an elevated process did, which may act as anyone. Otherwise None."""
    is_ours = os.lstat(path).st_nlink == 1 and _owner_sid(path) in (_own_sid(), _ADMINISTRATORS)
    return account_name() if is_ours else None


def owner_id(path: os.PathLike[str]) -> int:
    return os.stat(path).st_uid


def belongs_to_administrators(path: os.PathLike[str]) -> bool:
    """Or to the administrator who asks."""
    return not os.lstat(path).st_reparse_tag and _owner_sid(path) in (_own_sid(), _ADMINISTRATORS)


def _owner_sid(path: os.PathLike[str]) -> bytes:
    record, size = ctypes.create_string_buffer(_LONGEST_RECORD_BYTES), wintypes.DWORD()
    checked(_file_security(os.fspath(path), _OWNER_INFORMATION, record, len(record), ctypes.byref(size)))
    owner, is_default = wintypes.LPVOID(), wintypes.BOOL()
    checked(_owner_in(record, ctypes.byref(owner), ctypes.byref(is_default)))
    return _sid_at(owner) if owner else b""


def user_data_folder() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~\\AppData\\Local")


@cache
def _own_sid() -> bytes:
    record, size = ctypes.create_string_buffer(_LONGEST_RECORD_BYTES), wintypes.DWORD()
    checked(_token_information(_OWN_TOKEN, _TOKEN_USER, record, len(record), ctypes.byref(size)))
    return _sid_at(wintypes.LPVOID.from_buffer(record))


def _sid_at(address: wintypes.LPVOID) -> bytes:
    return ctypes.string_at(address, _sid_length(address))
