"""Syncs many files at once. Syncs that overlap share one commit of the file system's journal."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from pybatchd.common.platform.user_files import sync_path

_MOST_THREADS = 16
_FILES_WORTH_A_THREAD = 8


def sync_all(paths: Sequence[str]) -> dict[str, OSError]:
    """Sync the files and folders, and return the errors by path."""
    errors: dict[str, OSError] = {}
    shares = min(len(paths) // _FILES_WORTH_A_THREAD + 1, _MOST_THREADS)

    def sync_share(share: int) -> None:
        for path in paths[share::shares]:
            try:
                sync_path(path)
            except OSError as error:
                errors[path] = error

    # Unlike an executor's threads, daemon threads let the process exit while a mount hangs.
    threads = [threading.Thread(target=sync_share, args=(share,), daemon=True) for share in range(1, shares)]
    for thread in threads:
        thread.start()
    sync_share(0)
    for thread in threads:
        thread.join()
    return errors
