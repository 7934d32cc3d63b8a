"""Combines what root's helper and the owner's session say about the person at the desk."""

from __future__ import annotations

import os
import time
from pathlib import Path

from pybatchd.common.platform.linux.desktop.idle_clock import IdleClock
from pybatchd.common.platform.linux.desktop.input_helper import NOT_RUNNING, read_report
from pybatchd.common.platform.linux.desktop.sessions import Session, active_graphical_sessions

# How often to look for the owner's session while logind reports no change.
_SEARCH_INTERVAL_S = 5.0
_HELPER_START_S = 1.5
_USE_A_SYSTEM_POOL = "A system pool (`sudo pymaster install`) sees all input."


class DesktopWatch:
    def __init__(self, helper_folder: Path, is_system_pool: bool) -> None:
        self._helper_folder = str(helper_folder) if is_system_pool or os.geteuid() == 0 else ""
        self._is_system_pool = is_system_pool
        self._is_helper_down = False
        self._clock: IdleClock | None = None
        self._clock_problem = ""
        self._session: Session | None = None
        self._search_at = 0.0

    def look(self) -> tuple[float, str]:
        """Return the time of the last known input, and why a person may be there unseen. This can block."""
        sessions = active_graphical_sessions()
        last_input, helper_problem = self._ask_helper(bool(sessions)) if self._helper_folder else (0.0, None)
        if self._is_system_pool:
            if helper_problem and sessions:
                return last_input, f"a graphical session is active, but {helper_problem}. See log/master.log."
            return last_input, ""
        own = next((session for session in sessions if session.uid == os.getuid()), None)
        last_input = max(last_input, self._ask_own_session(own))
        if helper_problem == "":
            return last_input, ""
        if other := next((session for session in sessions if session.uid != os.getuid()), None):
            problem = f"{other.user} has a graphical session, which another user's pool cannot observe"
        elif self._clock is None and (own or self._clock_problem):
            reason = self._clock_problem or "it offers no idle time that can be found"
            problem = f"the graphical session cannot be observed: {reason}"
        else:
            return last_input, ""
        return last_input, f"{problem}. {_USE_A_SYSTEM_POOL}"

    def _ask_helper(self, is_needed: bool) -> tuple[float, str]:
        """Wait for a helper that may be starting, so that a restart of the pool suspends no job."""
        gives_up_at = time.monotonic() + (_HELPER_START_S if is_needed and not self._is_helper_down else 0)
        while True:
            last_input, problem = read_report(self._helper_folder)
            self._is_helper_down = problem == NOT_RUNNING
            if not self._is_helper_down or time.monotonic() >= gives_up_at:
                return last_input, problem
            time.sleep(0.1)

    def _ask_own_session(self, session: Session | None) -> float:
        from pybatchd.common.platform.linux.desktop.own_session import open_idle_clock

        if session != self._session:
            self._session = session
            self._drop_clock()
        if self._clock is None and time.monotonic() >= self._search_at:
            self._clock, self._clock_problem = open_idle_clock(session)
            self._search_at = time.monotonic() + _SEARCH_INTERVAL_S
        try:
            return self._clock.last_input() if self._clock else 0.0
        except OSError:
            self._drop_clock()
            return 0.0

    def _drop_clock(self) -> None:
        if self._clock:
            self._clock.close()
        self._clock, self._search_at = None, 0.0
