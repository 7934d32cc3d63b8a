"""Telling, without reading, whether a pipe has any writer left."""

import select
import sys

CAN_SEE_HANG_UP = sys.platform != "win32"


def has_hung_up(read_end: int, timeout_ms: int) -> bool:
    """Wait that long for the last writer to close the pipe. Windows cannot tell, and gives False."""
    if sys.platform == "win32":
        return False
    else:  # noqa: RET505
        hang_up = select.poll()
        hang_up.register(read_end, 0)
        return bool(hang_up.poll(timeout_ms))
