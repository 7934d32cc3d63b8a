"""The clock that leases are counted on."""

import time


def steady_time() -> float:
    """Return seconds that never step back and, unlike trio's, go on while the machine sleeps.

    All processes of a host read the same value.
    """
    return time.clock_gettime(time.CLOCK_BOOTTIME)
