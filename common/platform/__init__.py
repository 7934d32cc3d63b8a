"""All that differs between operating systems.

Callers import the modules that lie directly here and in `process_tracking/`. Most of them only choose
between an implementation in `linux/` and one in `windows/`, and mypy checks every caller against both.
Where a system needs just a few lines, those lines are in the choosing module. The implementations import only
the modules here that choose nothing, such as `job_process.py`.
"""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.api.win32 import open_files_as_binary

    open_files_as_binary()
elif sys.platform != "linux":
    _NAME = "macOS" if sys.platform == "darwin" else sys.platform
    sys.exit(
        f"pybatchd runs on Linux and Windows, and this is {_NAME}.\n"
        "  Use it over ssh, or in a Linux virtual machine or container."
    )
