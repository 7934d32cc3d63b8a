"""The accounts that this host knows: its own, and those of its domain."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.accounts.account import account_name
from pybatchd.common.platform.windows.api import names
from pybatchd.common.platform.windows.api.rights import SYSTEM


class Account(NamedTuple):
    name: str
    # The account's SID.
    uid: str

    @property
    def gid(self) -> str:
        """The account's own SID, because rights are given to accounts and not to groups."""
        return self.uid

    @property
    def is_privileged(self) -> bool:
        """An administrator does not count, because a process that we start for one loses those rights."""
        return self.uid == SYSTEM

    @property
    def is_a_persons(self) -> bool:
        return names.is_a_persons(self.name, self.uid)


def find_account(name: str) -> Account | None:
    """Look up an account by any spelling of its name."""
    if name == names.SUPERUSER or not name.isprintable():
        return None
    sid = directory.sid_named(names.windows_name(name, directory.domains()))
    entry = directory.entry_of(sid) if sid else None
    return Account(account_name(sid), sid) if sid and entry and entry.is_user else None


def login_variables(account: Account, stand_in_home: str = "") -> dict[str, str]:
    """Return nothing, because Windows provides these variables with the account's profile."""
    return {}


def forget_account(account: Account) -> bool:
    """Remove what the system keeps for a pool account that has no process. Return False if that fails."""
    from pybatchd.common.platform.windows.accounts.sessions import delete_profile

    return delete_profile(account.uid)
