"""Looks up this host's accounts."""

from __future__ import annotations

import os
import pwd
from typing import NamedTuple

_USUAL_FIRST_UID = 1000
_NOBODY_UIDS = (65534, 65535)


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    @property
    def groups(self) -> list[int]:
        return os.getgrouplist(self.name, self.gid)

    @property
    def is_privileged(self) -> bool:
        return 0 in (self.uid, self.gid)

    @property
    def is_a_persons(self) -> bool:
        return self.uid >= _first_persons_uid() and self.uid not in _NOBODY_UIDS and not self.is_privileged


def find_account(name: str) -> Account | None:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def login_variables(account: Account, stand_in_home: str = "") -> dict[str, str]:
    return {"HOME": stand_in_home or account.home, "USER": account.name, "LOGNAME": account.name}


def forget_account(account: Account) -> bool:
    """Remove what the system keeps for a pool account that has no process. Linux keeps nothing."""
    return True


def _first_persons_uid() -> int:
    try:
        with open("/etc/login.defs", encoding="utf-8", errors="replace") as file:
            return next(int(words[1]) for words in map(str.split, file) if words[:1] == ["UID_MIN"])
    except (OSError, StopIteration, IndexError, ValueError):
        return _USUAL_FIRST_UID
