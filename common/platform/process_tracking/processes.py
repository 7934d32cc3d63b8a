"""The memory that the host's processes could still get."""

import sys

if sys.platform == "win32":
    import psutil

    def host_available_kib() -> int:
        return int(psutil.virtual_memory().available) >> 10
else:
    from pybatchd.common.platform.linux.process.processes import host_available_kib

__all__ = ["host_available_kib"]
