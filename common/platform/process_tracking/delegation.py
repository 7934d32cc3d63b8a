"""Gives an owner's starter the right to track jobs, and cleans up after it."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process_tracking.delegation import (
        cgroups_for,
        delegate,
        empty_cgroups,
        kill_all_of,
    )
else:
    from pybatchd.common.platform.linux.process_tracking.delegation import (
        cgroups_for,
        delegate,
        empty_cgroups,
        kill_all_of,
    )

__all__ = ["cgroups_for", "delegate", "empty_cgroups", "kill_all_of"]
