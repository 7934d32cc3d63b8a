"""Opens the pool's ports in the host's firewall."""

import sys
from collections.abc import Sequence

if sys.platform == "win32":
    from pybatchd.common.platform.windows.service.firewall import set_open_ports
else:

    def set_open_ports(ports: Sequence[str]) -> None:
        """Do nothing, because a Linux firewall is left to the administrator."""


__all__ = ["set_open_ports"]
