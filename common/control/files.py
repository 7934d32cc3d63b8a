"""Small files that one process writes while others read them."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import Any

from pybatchd.common.platform.file_system import read_whole, replace_file
from pybatchd.common.platform.foreign_files import open_plain_file


def write_json(path: Path, value: object) -> None:
    """A reader sees the old file or the new one, whole. On a full disk, it is overwritten in place."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_text(json.dumps(value), encoding="ascii")
        draft.chmod(0o644)
        replace_file(draft, path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not path.exists():
            raise
        _overwrite(path, value)
    finally:
        draft.unlink(missing_ok=True)


def blank_json(path: Path) -> None:
    """Make it read as missing, but keep its room for a start on a full disk."""
    with contextlib.suppress(FileNotFoundError):
        _overwrite(path, None)


def _overwrite(path: Path, value: object) -> None:
    with path.open("r+b", buffering=0) as file:
        file.write(json.dumps(value).encode("ascii").ljust(os.fstat(file.fileno()).st_size))


def read_json(path: Path) -> Any:
    """None if the file is missing, or was torn by a power loss."""
    try:
        return json.loads(read_whole(path))
    except (FileNotFoundError, ValueError):
        return None


def read_tail(path: Path, most_bytes: int = 2**16) -> str:
    """The end of a log. Empty if it cannot be read."""
    try:
        with open_plain_file(path) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes).decode("utf-8", "replace")
    except OSError:
        return ""
