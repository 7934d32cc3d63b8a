"""All that differs between operating systems. Nothing outside this package asks which one it runs on.

The modules here are for Linux. On Windows, `windows/` is searched first, and replaces those that differ.
"""

import sys

if sys.platform == "win32":
    __path__.insert(0, f"{__path__[0]}\\windows")

    from pybatchd.common.platform.win32 import open_files_as_binary

    open_files_as_binary()
elif sys.platform != "linux":
    _NAME = "macOS" if sys.platform == "darwin" else sys.platform
    sys.exit(
        f"pybatchd runs on Linux and Windows, and this is {_NAME}.\n"
        "  Use it over ssh, or in a Linux virtual machine or container."
    )
