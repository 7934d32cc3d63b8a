"""pymaster's verbs for the person at the desk: pause and resume."""

from __future__ import annotations

import time

from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.pool.home import find_home
from pybatchd.common.protocol.messages.machine import PauseMachine, ResumeMachine
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import show_time

PAUSE = Command(
    "pymaster pause",
    "[--for TIME]",
    "Evict the jobs that run on this machine, and start no more until `pymaster resume`.\n"
    "They return to the queue. A pause outlives a restart.",
    "pymaster pause --for 2h",
    [Flag("for", "resume after this long: seconds, or such as 10m, 2h, 7d", "TIME")],
)
RESUME = Command(
    "pymaster resume", "", "End a pause, so that this machine runs jobs again.", "pymaster resume", []
)


def _pause(arguments: Arguments) -> int:
    text = arguments.value("for")
    duration_s = 0.0 if text is None else parse_duration_flag(text, "for")
    _ask_startd(arguments, PauseMachine(duration_s=duration_s))
    end = show_time(time.time() + duration_s)
    print(f"This machine runs no jobs until {end if duration_s else '`pymaster resume`'}.")
    return 0


def _resume(arguments: Arguments) -> int:
    _ask_startd(arguments, ResumeMachine())
    print("This machine is no longer paused.")
    return 0


def _ask_startd(arguments: Arguments, request: PauseMachine | ResumeMachine) -> None:
    arguments.refuse_words()
    with connect(find_home(), "startd") as startd:
        startd.ask(request)


VERBS = {"pause": (PAUSE, _pause), "resume": (RESUME, _resume)}
