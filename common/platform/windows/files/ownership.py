"""What an administrator does with files: checking that nobody else can change them, and giving them away."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.process_handles import (
    BACKUP_PRIVILEGE,
    RESTORE_PRIVILEGE,
    enable_privileges,
)
from pybatchd.common.platform.windows.api.rights import ADMINISTRATORS, folder_rights, private_rights
from pybatchd.common.platform.windows.api.user_files import open_itself
from pybatchd.common.platform.windows.api.win32 import Handle, checked, function

_READ_ATTRIBUTES, _WRITE_ATTRIBUTES = 0x80, 0x100
_TO_GIVE_AWAY = access.READ_CONTROL | 0x40000 | 0x80000
_TO_DELETE = 0x10000 | _WRITE_ATTRIBUTES
_BASIC_INFORMATION, _DISPOSITION = 0, 4
_LONGEST_PATH = 2**15

_final_path = function("kernel32.GetFinalPathNameByHandleW", "ppuu:u")
_get_information = function("kernel32.GetFileInformationByHandle", "pp:i")
_set_information = function("kernel32.SetFileInformationByHandle", "pipu:i")


def changeable_by_others(path: str | os.PathLike[str]) -> Path | None:
    """Return a part of the path that others than administrators can change, if any.

    The path is checked both as written and with links resolved.
    """
    for whole in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for part in (whole, *whole.parents):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if access.security_of_path(part).lets_others_change(is_only_on_the_way=part != whole):
                    return part
    return None


def provide_folder(folder: Path, uid: str, gid: str, mode: int) -> None:
    """Make the folder if it is missing, and set its rights.

    Only administrators may be able to write to its parent.
    """
    with contextlib.suppress(FileExistsError):
        access.create_folder(folder, folder_rights(ADMINISTRATORS, ADMINISTRATORS, 0o700))
    with _open(folder, _TO_GIVE_AWAY) as handle:
        access.set_rights(handle, folder_rights(uid, gid, mode))


def give_file(path: Path, uid: str) -> None:
    """Give the file to an account, so that no other account can read it."""
    with _open(path, _TO_GIVE_AWAY) as handle:
        access.set_rights(handle, private_rights(uid))


def pass_on_contents(top: Path, from_uids: Collection[str], uid: str, gid: str) -> None:
    """Give away what those accounts have below `top`, whatever links they have made there."""
    for handle in _open_all_within(top, _TO_GIVE_AWAY):
        with contextlib.suppress(OSError):
            attributes, names = _attributes_and_names(handle)
            if names == 1 and access.security_of(handle).owner in from_uids:
                is_folder = bool(attributes & stat.FILE_ATTRIBUTE_DIRECTORY)
                access.set_rights(handle, private_rights(uid, is_folder=is_folder))


def remove_accounts_folder(top: Path) -> None:
    """Remove as much of the folder as possible. No link or rename by the account leads outside it."""
    normal = (ctypes.c_uint32 * 10)(*[0] * 8, stat.FILE_ATTRIBUTE_NORMAL)
    for handle in _open_all_within(top, _TO_DELETE):
        with contextlib.suppress(OSError):
            attributes, names = _attributes_and_names(handle)
            if attributes & stat.FILE_ATTRIBUTE_READONLY and names == 1:
                _set_information(handle, _BASIC_INFORMATION, normal, ctypes.sizeof(normal))
            _set_information(handle, _DISPOSITION, b"\1", 1)


def _open_all_within(top: Path, rights: int) -> Iterator[Handle]:
    """Open everything in `top`, contents before their folders, and `top` last.

    The real place of each is checked once it is open.
    """
    try:
        with _open(top.parent, 0) as parent:
            inside = Path(_real_path(parent), top.name)
    except FileNotFoundError:
        return
    paths = [inside]
    for path in paths:
        with contextlib.suppress(OSError):
            if not path.lstat().st_reparse_tag:
                paths += path.iterdir()
    for path in reversed(paths):
        with contextlib.suppress(OSError), _open(path, rights) as handle:
            if Path(_real_path(handle)).is_relative_to(inside):
                yield handle


def _open(path: Path, rights: int) -> Handle:
    # With these, no rights that the account has set can keep us out, and we may name any owner.
    enable_privileges(BACKUP_PRIVILEGE, RESTORE_PRIVILEGE)
    return open_itself(path, rights | _READ_ATTRIBUTES)


def _real_path(handle: Handle) -> str:
    buffer = ctypes.create_unicode_buffer(_LONGEST_PATH)
    checked(_final_path(handle, buffer, len(buffer), 0))
    return buffer.value


def _attributes_and_names(handle: Handle) -> tuple[int, int]:
    """Return a file's attributes, and the number of its hard links."""
    record = (ctypes.c_uint32 * 13)()
    checked(_get_information(handle, record))
    return record[0], record[10]
