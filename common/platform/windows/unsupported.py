"""What pybatchd does not do on Windows."""

from typing import NoReturn

from pybatchd.common.errors import UserError


def refuse_system_pool(*_: object, **__: object) -> NoReturn:
    """Takes the place of each function that only a system pool calls."""
    raise UserError(
        "a pool for several accounts is not supported on Windows.",
        "`pymaster start` runs a pool under your account, and `pymaster install` under its own.",
    )
