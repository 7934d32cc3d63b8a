"""Works on the paths of Windows and POSIX hosts alike, whichever system this process runs on.

A path that starts with a drive (`x:/a`, `X:\\a`) or a share (`\\\\server\\share`) is a Windows path, and so
is everything resolved against one. All others are POSIX paths.
"""

from __future__ import annotations

import ntpath

NULL_FILE = "/dev/null"
# A pool's folder has a file of this name only if it is a system pool.
SYSTEM_POOL_FILE = "system"


def is_windows(path: str) -> bool:
    has_drive = path[1:3] in (":/", ":\\") and path[0].isascii() and path[0].isalpha()
    return has_drive or path.startswith("\\\\")


def is_absolute(path: str) -> bool:
    """Whether the path is absolute on either Windows or POSIX."""
    return path.startswith("/") or is_windows(path)


def is_null_file(path: str) -> bool:
    """Whether the path is /dev/null or NUL. Both count everywhere, since users share submit files."""
    return path == NULL_FILE or path.upper() == "NUL"


def resolve(base: str, path: str) -> str:
    """Join `path` to the folder `base`, and drop `.` parts and doubled or final separators.

    A POSIX path keeps `..`, because only the file system knows where it leads after a symbolic link.
    """
    if is_windows(base):
        return ntpath.normpath(ntpath.join(base, path))
    joined = path if path.startswith("/") or not base else f"{base}/{path}"
    if "//" not in joined and "/./" not in f"/{joined}/" and joined[-1:] not in ("", "/"):
        return joined
    tidy = "/".join([part for part in joined.split("/") if part not in ("", ".")])
    return f"/{tidy}" if joined.startswith("/") else tidy or "."


def is_same(one: str, other: str) -> bool:
    """Whether two resolved paths are spellings of one name."""
    return ntpath.normcase(one) == ntpath.normcase(other) if is_windows(one) else one == other


def base_name(path: str) -> str:
    """Return the last part of a path, whether or not a separator follows it."""
    if is_windows(path):
        return ntpath.basename(path.rstrip("/\\"))
    return path.rstrip("/").rpartition("/")[2]


def folder_of(path: str) -> str:
    """Return the folder that holds a resolved path."""
    if is_windows(path):
        return ntpath.dirname(path)
    return path.rpartition("/")[0] or ("/" if path.startswith("/") else ".")
