"""What a daemon asks of the system for its own process."""

import faulthandler
import signal
import socket

from pybatchd.common.platform.requests import take_requests

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def prepare_daemon_process() -> None:
    """Dump stacks to stderr on a crash, and take requests from the pool's other processes."""
    faulthandler.enable()
    take_requests()


def allow_quick_rebind(listener: socket.socket) -> None:
    """Windows does so anyway, and its SO_REUSEADDR would let two listeners share a port."""
