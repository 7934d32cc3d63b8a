"""Measures the keyboard use and the load of the machine's owner."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.desktop.owner_activity import (
        InputWatch,
        input_helper_command,
        load_average,
    )
else:
    from pybatchd.common.platform.linux.desktop.owner_activity import (
        InputWatch,
        input_helper_command,
        load_average,
    )

__all__ = ["InputWatch", "input_helper_command", "load_average"]
