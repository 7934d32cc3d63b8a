"""Talks to systemd, or to Windows' service control manager."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.service.service_manager import (
        UNIT,
        Notifier,
        add_system_account,
        is_available,
        is_going_down,
        remove_account,
        systemctl,
    )
else:
    from pybatchd.common.platform.linux.service.service_manager import (
        UNIT,
        Notifier,
        add_system_account,
        is_available,
        is_going_down,
        remove_account,
        systemctl,
    )

__all__ = [
    "UNIT",
    "Notifier",
    "add_system_account",
    "is_available",
    "is_going_down",
    "remove_account",
    "systemctl",
]
