"""Registering a service with Windows. On Linux a unit file does that, in `service_manager`."""

from pathlib import Path

from pybatchd.common.errors import UserError
from pybatchd.common.home import Home

_ONLY_THERE = "there are Windows services only on Windows."


def service_folder() -> Path:
    raise UserError(_ONLY_THERE)


def register_service(home: Home, account: str | None) -> None:
    raise UserError(_ONLY_THERE)


def unregister_service() -> None:
    raise UserError(_ONLY_THERE)
