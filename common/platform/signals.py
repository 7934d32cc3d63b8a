"""Signals, as a job's ad names them."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.signals import SOFT_STOP, signal_number
else:
    from pybatchd.common.platform.linux.process.signals import SOFT_STOP, signal_number

__all__ = ["SOFT_STOP", "signal_number"]
