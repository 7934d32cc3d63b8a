"""This host's other accounts, which only a system pool uses."""

from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.platform.unsupported import refuse_system_pool


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str
    is_privileged: bool
    is_a_persons: bool


def find_account(name: str) -> Account | None:
    refuse_system_pool()


why_others_cannot_run: Callable[..., str] = refuse_system_pool
