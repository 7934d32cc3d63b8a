"""Opens, syncs and removes users' files without being blocked by them."""

import os
import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.api.user_files import (
        close_program,
        open_when_ready,
        open_without_waiting,
        remove_tree,
        sync_descriptor,
        sync_path,
    )
else:
    from pybatchd.common.platform.linux.files.user_files import (
        close_program,
        open_when_ready,
        open_without_waiting,
        remove_tree,
        sync_descriptor,
        sync_path,
    )

__all__ = [
    "close_program",
    "open_when_ready",
    "open_without_waiting",
    "remove_tree",
    "sync_descriptor",
    "sync_path",
    "write_all",
]


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
