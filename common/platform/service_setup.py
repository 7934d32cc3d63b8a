"""Registering a service with Windows. On Linux a unit file does that, in `service_manager`."""

from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.local_accounts import Account
from pybatchd.common.pool.home import Home

_ONLY_THERE = "there are Windows services only on Windows."


def service_folder() -> Path:
    raise UserError(_ONLY_THERE)


def make_service_folder(home: Home) -> None:
    raise UserError(_ONLY_THERE)


def allow_logon(account: Account, password: str | None) -> None:
    raise UserError(_ONLY_THERE)


def forget_password(account: Account) -> None:
    raise UserError(_ONLY_THERE)


def register_service(home: Home) -> None:
    raise UserError(_ONLY_THERE)


def unregister_service() -> None:
    raise UserError(_ONLY_THERE)
