"""Small files that one process replaces while others, of any account, read them.

Whoever may read a file can lock its bytes, or hold it open so that it cannot be replaced or deleted. Neither
may stall the service. So a file that cannot be replaced gets a newer version beside it, `NAME~TIME`, and
files are read through a mapping, to which locks do not apply.
"""

import contextlib
import mmap
import os
import time
from pathlib import Path

from pybatchd.common.platform.windows.files.foreign_files import open_plain_file


def publish(path: Path, data: bytes) -> None:
    """Replace the file, so that a reader sees the old contents or the new, whole."""
    older = _versions(path)
    number = max(time.time_ns(), _number(older[-1]) + 1 if older else 0)
    draft = path.with_name(f".{path.name}.{number}")
    draft.write_bytes(data)
    # A link can be made even to a draft that somebody holds open.
    version = path.with_name(f"{path.name}~{number}")
    os.link(draft, version)
    with contextlib.suppress(OSError):
        os.replace(draft, path)
        # The new version stays while an older one does, or readers would take that one.
        for each in (*older, version):
            each.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for each in (draft, *older):
            each.unlink(missing_ok=True)


def read_published(path: Path, most_bytes: int = -1) -> bytes:
    for version in _versions(path)[-1:]:
        # A version goes only once a newer one, or the file itself, is in place.
        with contextlib.suppress(FileNotFoundError):
            return _read(version, most_bytes)
    return _read(path, most_bytes)


def withdraw(path: Path) -> None:
    try:
        for each in (path, *_versions(path)):
            each.unlink(missing_ok=True)
    except PermissionError:
        publish(path, b"")


def _read(path: Path, most_bytes: int) -> bytes:
    with open_plain_file(path) as file:
        if not os.fstat(file.fileno()).st_size:
            return b""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return view.read(most_bytes)


def _versions(path: Path) -> list[Path]:
    """Return the versions that lie beside the file, oldest first."""
    try:
        names = os.listdir(path.parent)
    except PermissionError:
        return []
    found = (path.with_name(name) for name in names if name.rpartition("~")[0] == path.name)
    return sorted((each for each in found if each.name.rpartition("~")[2].isdecimal()), key=_number)


def _number(version: Path) -> int:
    return int(version.name.rpartition("~")[2])
