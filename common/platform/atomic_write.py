"""Replaces a file so that a reader sees the old contents or the new, and never a part."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from pybatchd.common.platform.drafts import replacing
from pybatchd.common.platform.file_system import replace_file
from pybatchd.common.platform.user_files import sync_descriptor, sync_path


def write_atomically(
    path: str | os.PathLike[str], data: bytes, *, is_durable: bool = False, has_many_writers: bool = False
) -> None:
    """Replace the file with `data`. A durable file also survives a power loss. Raises OSError."""
    with open_draft(path, is_durable=is_durable, has_many_writers=has_many_writers) as draft:
        draft.write(data)


@contextlib.contextmanager
def open_draft(
    path: str | os.PathLike[str],
    *,
    is_durable: bool = False,
    is_private: bool = False,
    has_many_writers: bool = False,
) -> Iterator[BinaryIO]:
    """Open a draft, which replaces the file when the block ends, or is removed if the block fails.

    The draft is `PATH.tmp`, so a writer that is killed again and again leaves only one behind. If several
    processes may write at once, each has its own. So does a private draft, which starts with mode 0o600.
    """
    folder, name = os.path.split(path)
    draft = f"{path}.{os.getpid()}.tmp" if has_many_writers else f"{path}.tmp"
    to_open: str | int = draft
    if is_private:
        import tempfile

        to_open, draft = tempfile.mkstemp(prefix=f".{name}.", dir=folder or ".")
    with (
        replacing(path, draft, replace_file),
        open(to_open, "wb") as file,
    ):
        yield file
        if is_durable:
            file.flush()
            sync_descriptor(file.fileno())
    if is_durable:
        sync_path(folder or ".")
