"""Replaces this process with another program."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.exec_program import become
else:
    from pybatchd.common.platform.linux.process.exec_program import become

__all__ = ["become"]
