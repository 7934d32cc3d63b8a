"""Where file systems differ: replacing a file, its mode, and the names that it may have."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.file_system import (
        make_folder,
        mapped_drive,
        mode_of,
        move_aside,
        open_to_follow,
        reflink,
        replace_file,
        set_mode,
        wait_when_writing,
        why_unstorable,
    )
else:
    from pybatchd.common.platform.linux.files.file_system import (
        make_folder,
        mapped_drive,
        mode_of,
        move_aside,
        open_to_follow,
        reflink,
        replace_file,
        set_mode,
        wait_when_writing,
        why_unstorable,
    )

# On Windows, `st_ctime` is the time at which the file was created.
HAS_CHANGE_TIME = sys.platform != "win32"

__all__ = [
    "HAS_CHANGE_TIME",
    "make_folder",
    "mapped_drive",
    "mode_of",
    "move_aside",
    "open_to_follow",
    "reflink",
    "replace_file",
    "set_mode",
    "wait_when_writing",
    "why_unstorable",
]
