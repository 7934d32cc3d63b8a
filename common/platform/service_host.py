"""The entry point of the Windows service. Installed services name this module in the registry."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.service.service_host import main

    __all__ = ["main"]
