"""Starts a job's first process."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.spawn import (
        DEFAULT_PATH,
        Child,
        make_room_for_descriptors,
        prepare_to_spawn,
    )
else:
    from pybatchd.common.platform.linux.process.spawn import (
        DEFAULT_PATH,
        Child,
        make_room_for_descriptors,
        prepare_to_spawn,
    )

__all__ = ["DEFAULT_PATH", "Child", "make_room_for_descriptors", "prepare_to_spawn"]
