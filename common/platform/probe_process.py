"""Starts and kills the startd's probes."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.probe_process import kill_probe, start_probe
else:
    from pybatchd.common.platform.linux.process.probe_process import kill_probe, start_probe

__all__ = ["kill_probe", "start_probe"]
