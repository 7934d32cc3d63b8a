"""Ends the probes that outlived their startd."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process_tracking.orphan_probes import (
        kill_orphan_probes,
        probe_variables,
    )
else:
    from pybatchd.common.platform.linux.process_tracking.orphan_probes import (
        kill_orphan_probes,
        probe_variables,
    )

__all__ = ["kill_orphan_probes", "probe_variables"]
