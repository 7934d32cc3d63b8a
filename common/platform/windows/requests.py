"""What stands in for signals between our own processes: a named event for each kind of request."""

import faulthandler
import os
import signal
import threading
from functools import cache

from pybatchd.common.platform.birthmarks import birthmark
from pybatchd.common.platform.win32 import Handle, function

WAKE, STOP, DUMP_STACK = "wake", "stop", "dump"
_MODIFY_STATE = 2
_create_event = function("kernel32.CreateEventW", "piis:p")
_open_event = function("kernel32.OpenEventW", "uis:p")
_set_event = function("kernel32.SetEvent", "p:i")


def send_request(pid: int, kind: str) -> bool:
    """False if that process does not take requests, or not yet."""
    try:
        with Handle(_open_event(_MODIFY_STATE, False, _event_name(pid, kind))) as event:
            return bool(_set_event(event))
    except OSError:
        return False


@cache
def take_requests() -> None:
    """From now on WAKE arrives as SIGBREAK and STOP as SIGTERM."""
    for kind in (WAKE, STOP, DUMP_STACK):
        event = Handle(_create_event(None, False, False, _event_name(os.getpid(), kind)))
        threading.Thread(target=_serve, args=(event, kind), daemon=True).start()


def _serve(event: Handle, kind: str) -> None:
    while event.wait(None):
        if kind == DUMP_STACK:
            faulthandler.dump_traceback()
        elif kind == STOP:
            signal.raise_signal(signal.SIGTERM)
        elif callable(signal.getsignal(signal.SIGBREAK)):
            signal.raise_signal(signal.SIGBREAK)


def _event_name(pid: int, kind: str) -> str:
    # A global name reaches a pool that was started in another logon session.
    return f"Global\\pybatchd-{pid}-{birthmark(pid)}-{kind}"
