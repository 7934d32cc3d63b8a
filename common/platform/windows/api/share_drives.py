"""Drive letters for shares. cmd.exe refuses a UNC working folder, and carries on in the Windows folder."""

from __future__ import annotations

import ctypes
import errno
import os
import string
import threading

from pybatchd.common.platform.windows.api.win32 import checked, function

_LONGEST_TARGET = 1024
_define_drive = function("kernel32.DefineDosDeviceW", "uss:i")
_query_drive = function("kernel32.QueryDosDeviceW", "spu:u")
_choosing = threading.Lock()


def with_drive_letter(folder: str) -> str:
    """Return the same folder on a drive letter, such as `subst` makes.

    All jobs on a share use one letter, which lasts until the account logs off. `pushd` would take a new
    letter for each job, and a killed job would never give it back.
    """
    share, rest = os.path.splitdrive(os.path.normpath(folder))
    if not share.startswith("\\\\") or share.startswith(("\\\\?\\", "\\\\.\\")):
        return folder
    wanted = f"\\??\\UNC{share[1:]}".casefold()
    with _choosing:
        # Windows gives letters to new disks from the start of the alphabet.
        targets = {f"{letter}:": _target_of(f"{letter}:") for letter in reversed(string.ascii_uppercase[3:])}
        drive = next((drive for drive, target in targets.items() if target == wanted), None)
        if drive is None:
            drive = next((drive for drive, target in targets.items() if not target), None)
            if drive is None:
                raise OSError(errno.ENODEV, f"cmd.exe needs a drive letter for {share}, and none is free")
            checked(_define_drive(0, drive, share), share)
    mapped = drive + (rest or "\\")
    if not os.path.isdir(mapped):
        raise OSError(
            errno.ENODEV, f"cmd.exe needs a drive letter for {share}, and {drive} does not reach it"
        )
    return mapped


def _target_of(drive: str) -> str:
    target = ctypes.create_unicode_buffer(_LONGEST_TARGET)
    return target.value.casefold() if _query_drive(drive, target, len(target)) else ""
