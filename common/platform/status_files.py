"""Small files that one process replaces while others, of any account, read them."""

import os
from pathlib import Path

from pybatchd.common.platform.foreign_files import open_plain_file


def publish(path: Path, data: bytes) -> None:
    """A reader sees the old contents or the new, whole."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(data)
        draft.chmod(0o644)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_published(path: Path, most_bytes: int = -1) -> bytes:
    with open_plain_file(path) as file:
        return file.read(most_bytes)


def withdraw(path: Path) -> None:
    path.unlink(missing_ok=True)
