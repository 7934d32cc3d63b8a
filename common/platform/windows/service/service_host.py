"""The service's own process. It runs the master, and speaks for it to the service control manager."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
from ctypes import wintypes
from pathlib import Path

from pybatchd.common.platform.windows.api import requests
from pybatchd.common.platform.windows.api.service_record import HOME_VARIABLE, SERVICE
from pybatchd.common.platform.windows.api.win32 import checked, function
from pybatchd.common.platform.windows.process.detached import Process, start_detached
from pybatchd.common.platform.windows.service import service_control as control

_CONTROL_PRESHUTDOWN = 15
_ACCEPTS_STOP_AND_PRESHUTDOWN = 0x101
_ERROR_SERVICE_SPECIFIC = 1066
_NEXT_REPORT_WITHIN_MS = 30_000
_POLL_S = 0.2

_Main = ctypes.WINFUNCTYPE(None, wintypes.DWORD, wintypes.LPVOID)
_Handler = ctypes.WINFUNCTYPE(
    wintypes.DWORD, wintypes.DWORD, wintypes.DWORD, wintypes.LPVOID, wintypes.LPVOID
)
_dispatch = function("advapi32.StartServiceCtrlDispatcherW", "p:i")
_register = function("advapi32.RegisterServiceCtrlHandlerExW", "spp:p")
_set_status = function("advapi32.SetServiceStatus", "pp:i")


class _TableEntry(ctypes.Structure):
    _fields_ = (("name", wintypes.LPWSTR), ("main", _Main))


class _Service:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._handler = _Handler(self._take_order)
        self._status_handle = 0
        self._order = 0
        self._reports = itertools.count(1)
        self._reporting = threading.Lock()
        self._has_stopped = False

    def run(self, *_: object) -> None:
        self._status_handle = checked(_register(SERVICE, self._handler, None))
        status = 1
        try:
            self._report(control.START_PENDING)
            status = self._run_master()
        finally:
            # An error code is what makes Windows start the service again.
            self._report(control.STOPPED, failure=0 if self._order else status)

    def _run_master(self) -> int:
        state = control.START_PENDING
        with (
            requests.expect_request(requests.REPORT_READY) as ready,
            self._start("pybatchd.daemons.master", "--service") as master,
        ):
            while not master.wait(_POLL_S):
                if state == control.RUNNING and not self._order:
                    continue
                if state == control.RUNNING:
                    state = control.STOP_PENDING
                    self._pass_order_on(master)
                elif state == control.START_PENDING and ready.wait(0):
                    state = control.RUNNING
                self._report(state)
            return master.exit_status() or 0

    def _take_order(self, code: int, *_: object) -> int:
        if code in (control.CONTROL_STOP, _CONTROL_PRESHUTDOWN):
            self._order = code
            self._report(control.STOP_PENDING)
        elif code == control.CONTROL_TRY_ACCOUNT:
            threading.Thread(target=self._try_account, daemon=True).start()
        return 0

    def _try_account(self) -> None:
        self._start("pybatchd.hosts.checks.windows_service").close()

    def _start(self, module: str, *arguments: str) -> Process:
        command = [sys.executable, "-P", "-m", module, *arguments]
        environment = {**os.environ, HOME_VARIABLE: str(self._home)}
        return start_detached(command, self._home, environment, self._home / "log" / "master.stderr")

    def _pass_order_on(self, master: Process) -> None:
        if self._order == _CONTROL_PRESHUTDOWN:
            requests.send_request(master.pid, requests.SHUT_DOWN)
        master.terminate()

    def _report(self, state: int, failure: int = 0) -> None:
        accepted = _ACCEPTS_STOP_AND_PRESHUTDOWN if state == control.RUNNING else 0
        is_pending = state in (control.START_PENDING, control.STOP_PENDING)
        progress = (next(self._reports), _NEXT_REPORT_WITHIN_MS) if is_pending else (0, 0)
        codes = (_ERROR_SERVICE_SPECIFIC if failure else 0, failure)
        status = control.Status(control.OWN_PROCESS, state, accepted, *codes, *progress)
        # An order may arrive as the master ends, and a report after STOPPED can crash the process.
        with self._reporting:
            if not self._has_stopped:
                self._has_stopped = state == control.STOPPED
                _set_status(self._status_handle, status)


def main(python: str, folder: str) -> None:
    """Run the service. `python` is the one that pybatchd is installed in."""
    sys.executable = python
    service = _Service(Path(folder))
    checked(_dispatch((_TableEntry * 2)(_TableEntry(SERVICE, _Main(service.run)))))
