"""What a daemon asks of the system for its own process."""

import faulthandler
import signal
import socket

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.process_handles import TO_WATCH
from pybatchd.common.platform.windows.api.requests import take_requests

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_OWN_PROCESS = -1


def prepare_daemon_process() -> None:
    """Dump stacks to stderr on a crash, take the pool's requests, and let every account see that we live."""
    faulthandler.enable()
    take_requests()
    owners = "".join(f"(A;;GA;;;{who})" for who in ("SY", "BA", directory.own_sid()))
    access.set_rights(_OWN_PROCESS, f"D:{owners}(A;;{TO_WATCH:#x};;;AU)")


def allow_quick_rebind(listener: socket.socket) -> None:
    """Do nothing.

    Windows rebinds quickly anyway, and its SO_REUSEADDR would let two listeners share a port.
    """
