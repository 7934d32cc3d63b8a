"""A clock that never steps back."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.api.clock import steady_time
else:
    from pybatchd.common.platform.linux.process.clock import steady_time

__all__ = ["steady_time"]
