"""The entry point of the Windows desktop helper. Installed services name this module in the registry."""

import sys

if sys.platform == "win32" and __name__ == "__main__":
    from pybatchd.common.platform.windows.desktop.desktop_helper import main

    main()
