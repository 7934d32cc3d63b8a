"""Talking to Windows' service control manager: as the master that it runs, and as a command."""

import math
import os
from functools import cache
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.windows.accounts import authority, sessions
from pybatchd.common.platform.windows.accounts.account import SYSTEM_POOL_FOLDER
from pybatchd.common.platform.windows.accounts.local_accounts import find_account
from pybatchd.common.platform.windows.api import requests
from pybatchd.common.platform.windows.api.service_record import SERVICE, installed_folder
from pybatchd.common.platform.windows.api.win32 import Handle
from pybatchd.common.platform.windows.service import service_control

UNIT = SERVICE
SYSTEM_CONFIG_FOLDER = Path(SYSTEM_POOL_FOLDER, "config.d")
SYSTEM_LOG_FOLDER = Path(SYSTEM_POOL_FOLDER, "log")

_LOGON_RIGHTS = (
    "SeBatchLogonRight",
    "SeDenyInteractiveLogonRight",
    "SeDenyRemoteInteractiveLogonRight",
    "SeDenyNetworkLogonRight",
)


class Notifier:
    """Sends our state to the service's own process, which is our parent."""

    # Windows has no watchdog.
    interval_s = math.inf

    def __init__(self) -> None:
        _shutdown_notice()

    def ready(self) -> None:
        requests.send_request(os.getppid(), requests.REPORT_READY)

    def alive(self) -> None:
        """Do nothing, because our parent can see that we are alive."""

    still_stopping = alive


def is_available() -> bool:
    return installed_folder() is not None


def is_going_down(is_system: bool) -> bool:
    return _shutdown_notice().wait(0)


def systemctl(is_system: bool, verb: str, *_: str) -> None:
    """Start or stop the service, and wait for that."""
    remedy = f"See master.stderr in {SYSTEM_LOG_FOLDER}, and the System log in Event Viewer."
    try:
        is_done = {"start": service_control.start, "stop": service_control.stop}[verb]()
    except OSError as error:
        raise UserError(f"the service did not {verb}: {error.strerror}.", remedy) from None
    if not is_done:
        raise UserError(f"the service did not {verb}.", remedy)


def add_system_account(name: str, purpose: str) -> None:
    """Create an account that only the service can log on as."""
    authority.add_user(name, purpose)
    if account := find_account(name):
        authority.grant(account.uid, _LOGON_RIGHTS)


def remove_account(name: str) -> None:
    if account := find_account(name):
        sessions.delete_profile(account.uid)
        authority.delete_user(name, account.uid)


@cache
def _shutdown_notice() -> Handle:
    return requests.expect_request(requests.SHUT_DOWN)
