"""Prepares a process to be a daemon."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.daemon_process import (
        STOP_SIGNALS,
        allow_quick_rebind,
        prepare_daemon_process,
    )
else:
    from pybatchd.common.platform.linux.process.daemon_process import (
        STOP_SIGNALS,
        allow_quick_rebind,
        prepare_daemon_process,
    )

__all__ = ["STOP_SIGNALS", "allow_quick_rebind", "prepare_daemon_process"]
