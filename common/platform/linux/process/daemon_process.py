"""What a daemon asks of the system for its own process."""

import faulthandler
import resource
import signal
import socket

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
STACK_DUMP_SIGNAL = signal.SIGUSR2
_MOST_OPEN_FILES = 65536


def prepare_daemon_process() -> None:
    """Dump stacks to stderr on a crash or on request, and allow many connections."""
    faulthandler.enable()
    faulthandler.register(STACK_DUMP_SIGNAL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def allow_quick_rebind(listener: socket.socket) -> None:
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
