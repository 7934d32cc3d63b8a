"""What stands in for signals between our own processes: a named event for each kind of request."""

import faulthandler
import os
import signal
import threading
from functools import cache

from pybatchd.common.platform.windows.api.access import create_event, set_event
from pybatchd.common.platform.windows.api.process_identity import process_identity
from pybatchd.common.platform.windows.api.win32 import Handle

WAKE, STOP, DUMP_STACK = "wake", "stop", "dump"
# The service sends this to its master, before STOP.
SHUT_DOWN = "shutdown"
# A master sends this to its service.
REPORT_READY = "ready"


def send_request(pid: int, kind: str) -> bool:
    """Send a request. Return False if that process does not take such requests, or not yet."""
    return set_event(_event_name(pid, kind))


def expect_request(kind: str) -> Handle:
    """Return an event that is signalled once for each such request to us."""
    return create_event(_event_name(os.getpid(), kind))


@cache
def take_requests() -> None:
    """Deliver WAKE as SIGBREAK, and STOP as SIGTERM, from now on."""
    for kind in (WAKE, STOP, DUMP_STACK):
        threading.Thread(target=_serve, args=(expect_request(kind), kind), daemon=True).start()


def _serve(event: Handle, kind: str) -> None:
    while event.wait(None):
        if kind == DUMP_STACK:
            faulthandler.dump_traceback()
        elif kind == STOP:
            signal.raise_signal(signal.SIGTERM)
        elif callable(signal.getsignal(signal.SIGBREAK)):
            signal.raise_signal(signal.SIGBREAK)


def _event_name(pid: int, kind: str) -> str:
    return f"pybatchd-{pid}-{process_identity(pid)}-{kind}"
