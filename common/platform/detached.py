"""Starts processes that outlive their parent, and watches or signals any process."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.detached import (
        WAKE_SIGNAL,
        Process,
        describe_exit,
        reset_signals,
        start_detached,
    )
else:
    from pybatchd.common.platform.linux.process.detached import (
        WAKE_SIGNAL,
        Process,
        describe_exit,
        reset_signals,
        start_detached,
    )

__all__ = ["WAKE_SIGNAL", "Process", "describe_exit", "reset_signals", "start_detached"]
