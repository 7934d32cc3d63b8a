"""Renames a finished draft over its file. It imports no system's code, so `linux/` can use it too."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

_Path = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(
    path: _Path, draft: _Path, rename: Callable[[_Path, _Path], None] = os.replace
) -> Iterator[None]:
    """Replace `path` with the draft that the block writes. If either step fails, remove the draft."""
    try:
        yield
        rename(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
