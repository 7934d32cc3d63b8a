"""The clock that leases are counted on."""

from pybatchd.common.platform.windows.api.win32 import function

_milliseconds_since_boot = function("kernel32.GetTickCount64", ":q")


def steady_time() -> float:
    """Return seconds that never step back and go on while the machine sleeps, in steps of about 16 ms."""
    return _milliseconds_since_boot() / 1000
