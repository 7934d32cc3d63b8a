"""This host's accounts."""

from __future__ import annotations

import os
import pwd
import subprocess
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


def why_others_cannot_run(command: list[str]) -> str:
    """Try it as an account with no rights, which takes root. Empty if it succeeds."""
    nobody = _NOBODY_UIDS[0]
    try:
        result = subprocess.run(
            command,
            cwd="/",
            env={},
            user=nobody,
            group=nobody,
            extra_groups=[],
            capture_output=True,
            check=False,
        )
    except OSError as error:
        return f"{error.strerror}."
    last_line = os.fsdecode(result.stderr).strip().rpartition("\n")[2]
    return f"{last_line or 'it failed'}." if result.returncode else ""


def _first_persons_uid() -> int:
    try:
        with open("/etc/login.defs", encoding="utf-8", errors="replace") as file:
            return next(int(words[1]) for words in map(str.split, file) if words[:1] == ["UID_MIN"])
    except (OSError, StopIteration, IndexError, ValueError):
        return _USUAL_FIRST_UID
