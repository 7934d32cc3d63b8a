"""Notices when the host is about to sleep."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.desktop.sleep import watch_sleep
else:
    from pybatchd.common.platform.linux.desktop.sleep import watch_sleep

__all__ = ["watch_sleep"]
