"""Tracks each job's family of processes."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process_tracking.tracker import ProcessFamily, ProcessTracker
else:
    from pybatchd.common.platform.linux.process_tracking.tracker import ProcessFamily, ProcessTracker

__all__ = ["ProcessFamily", "ProcessTracker"]
