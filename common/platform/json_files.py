"""Small files that one process writes while others read them."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import Any

from pybatchd.common.platform.foreign_files import open_plain_file
from pybatchd.common.platform.status_files import publish, read_published


def write_json(path: Path, value: object, least_bytes: int = 0) -> None:
    """Replace the file atomically. On a full disk, it is overwritten in place."""
    try:
        publish(path, json.dumps(value).encode("ascii").ljust(least_bytes))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not path.exists():
            raise
        _overwrite(path, value)


def blank_json(path: Path) -> None:
    """Make the file read as missing, but keep its disk space, for a start on a full disk."""
    with contextlib.suppress(FileNotFoundError):
        write_json(path, None, least_bytes=path.stat().st_size)


def _overwrite(path: Path, value: object) -> None:
    with path.open("r+b", buffering=0) as file:
        file.write(json.dumps(value).encode("ascii").ljust(os.fstat(file.fileno()).st_size))


def read_json(path: Path) -> Any:
    """Return the file's value, or None if it is missing or was torn by a power loss."""
    try:
        return json.loads(read_published(path))
    except (FileNotFoundError, ValueError):
        return None


def read_tail(path: Path, most_bytes: int = 2**16) -> str:
    """Return the end of a log, or "" if it cannot be read."""
    try:
        with open_plain_file(path) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes).decode("utf-8", "replace")
    except OSError:
        return ""
