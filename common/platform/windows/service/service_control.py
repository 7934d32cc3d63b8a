"""Our service, as Windows' service control manager lets an administrator handle it."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Iterator
from ctypes import wintypes

from pybatchd.common.platform.windows.api.service_record import SERVICE
from pybatchd.common.platform.windows.api.win32 import checked, function

STOPPED, START_PENDING, STOP_PENDING, RUNNING = 1, 2, 3, 4
CONTROL_STOP = 1
# The first code that a service may give a meaning to.
CONTROL_TRY_ACCOUNT = 128
OWN_PROCESS = 0x10
Status = wintypes.DWORD * 7

_ALL_OF_MANAGER, _ALL_OF_SERVICE = 0xF003F, 0xF01FF
_AUTOMATIC_START, _LOG_ERRORS = 2, 1
_FAILURE_ACTIONS, _ALSO_ON_ERROR_EXIT, _TIME_AT_SHUTDOWN = 2, 4, 7
_TIME_AT_SHUTDOWN_MS = 60_000
_RESTART, _RESTART_DELAY_MS, _FORGET_FAILURES_S = 1, 5000, 86400
_ERROR_INVALID_LEVEL = 124
_LONGEST_SETTING_BYTES = 8192
_POLL_S = 0.05
_PATIENCE_S = 120.0

_open_manager = function("advapi32.OpenSCManagerW", "ssu:p")
_open = function("advapi32.OpenServiceW", "psu:p")
_create = function("advapi32.CreateServiceW", "pssuuuusspsss:p")
_configure = function("advapi32.ChangeServiceConfig2W", "pup:i")
_query_setting = function("advapi32.QueryServiceConfig2W", "pupup:i")
_start = function("advapi32.StartServiceW", "pup:i")
_control = function("advapi32.ControlService", "pup:i")
_query = function("advapi32.QueryServiceStatus", "pp:i")
_delete = function("advapi32.DeleteService", "p:i")
_close = function("advapi32.CloseServiceHandle", "p:i")


class _FailureActions(ctypes.Structure):
    _fields_ = (
        ("forget_after_s", wintypes.DWORD),
        ("reboot_message", wintypes.LPWSTR),
        ("command", wintypes.LPWSTR),
        ("count", wintypes.DWORD),
        ("actions", wintypes.LPVOID),
    )


_Setting = _FailureActions | wintypes.BOOL | wintypes.DWORD


def create(command_line: str) -> None:
    """Register the service. It runs as SYSTEM, from boot on and after any failure."""
    kind = (_ALL_OF_SERVICE, OWN_PROCESS, _AUTOMATIC_START, _LOG_ERRORS)
    restart = (wintypes.DWORD * 2)(_RESTART, _RESTART_DELAY_MS)
    settings: dict[int, _Setting] = {
        _FAILURE_ACTIONS: _FailureActions(_FORGET_FAILURES_S, None, None, 1, ctypes.addressof(restart)),
        _ALSO_ON_ERROR_EXIT: wintypes.BOOL(True),
        _TIME_AT_SHUTDOWN: wintypes.DWORD(_TIME_AT_SHUTDOWN_MS),
    }
    with _closing(_open_manager(None, None, _ALL_OF_MANAGER)) as manager:
        made = _create(manager, SERVICE, SERVICE, *kind, command_line, *[None] * 5)
        with _closing(made) as service:
            for level, setting in settings.items():
                _set(service, level, setting)


def delete() -> None:
    with _service() as service:
        checked(_delete(service))


def start() -> bool:
    """Start the service, and return whether it has come up."""
    with _service() as service:
        if _settled_state(service) == STOPPED:
            checked(_start(service, 0, None))
        return _settled_state(service) == RUNNING


def stop() -> bool:
    """Stop the service, and return whether it has stopped.

    One that refuses because it is already ending counts too.
    """
    with _service() as service:
        if _settled_state(service) == RUNNING:
            _control(service, CONTROL_STOP, Status())
        return _settled_state(service, also_leaves=RUNNING) == STOPPED


def send_order(code: int) -> None:
    with _service() as service:
        checked(_control(service, code, Status()))


def restarts_after_failure() -> bool:
    record = ctypes.create_string_buffer(_LONGEST_SETTING_BYTES)
    with _service() as service:
        checked(
            _query_setting(service, _FAILURE_ACTIONS, record, len(record), ctypes.byref(wintypes.DWORD()))
        )
    setting = _FailureActions.from_buffer(record)
    return bool(setting.count) and wintypes.DWORD.from_address(setting.actions).value == _RESTART


def _set(service: int, level: int, setting: _Setting) -> None:
    # A service manager need not know every level.
    if (
        not _configure(service, level, ctypes.byref(setting))
        and ctypes.get_last_error() != _ERROR_INVALID_LEVEL
    ):
        checked(0)


def _settled_state(service: int, also_leaves: int = 0) -> int:
    status, deadline = Status(), time.monotonic() + _PATIENCE_S
    while checked(_query(service, status)) and status[1] in (START_PENDING, STOP_PENDING, also_leaves):
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_S)
    return int(status[1])


@contextlib.contextmanager
def _service() -> Iterator[int]:
    with (
        _closing(_open_manager(None, None, _ALL_OF_MANAGER)) as manager,
        _closing(_open(manager, SERVICE, _ALL_OF_SERVICE)) as service,
    ):
        yield service


@contextlib.contextmanager
def _closing(handle: int) -> Iterator[int]:
    checked(handle)
    try:
        yield handle
    finally:
        _close(handle)
