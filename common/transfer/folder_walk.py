"""Walks folders of any depth. `os.walk` recurses before Python 3.12, and fails near 1,000 levels."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


def entries_below(top: str) -> Iterator[os.DirEntry[str]]:
    """Yield every file, link and folder below `top`. Links are not followed, and errors are skipped."""
    folders = [top]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                yield entry
