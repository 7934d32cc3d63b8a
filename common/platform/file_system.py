"""Where file systems differ: replacing a file, its mode, and the names that it may have."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.file_system import (
        make_folder,
        mapped_drive,
        mode_of,
        move_aside,
        open_to_follow,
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
        replace_file,
        set_mode,
        wait_when_writing,
        why_unstorable,
    )

__all__ = [
    "make_folder",
    "mapped_drive",
    "mode_of",
    "move_aside",
    "open_to_follow",
    "replace_file",
    "set_mode",
    "wait_when_writing",
    "why_unstorable",
]
