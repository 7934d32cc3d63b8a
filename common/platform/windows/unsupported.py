"""What pybatchd does only on Linux."""

from typing import NoReturn

from pybatchd.common.base.errors import UserError


def refuse_systemd(*_: object, **__: object) -> NoReturn:
    """Takes the place of each function that only installing a unit calls."""
    raise UserError("there is no systemd on Windows.", "`pymaster install` registers a Windows service.")
