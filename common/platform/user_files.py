"""Opens, syncs and removes users' files without being blocked by them."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.api.user_files import (
        open_when_ready,
        open_without_waiting,
        remove_tree,
        sync_descriptor,
        sync_path,
        write_all,
    )
else:
    from pybatchd.common.platform.linux.files.user_files import (
        open_when_ready,
        open_without_waiting,
        remove_tree,
        sync_descriptor,
        sync_path,
        write_all,
    )

__all__ = [
    "open_when_ready",
    "open_without_waiting",
    "remove_tree",
    "sync_descriptor",
    "sync_path",
    "write_all",
]
