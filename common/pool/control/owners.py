"""Under which account a system pool works for a job's owner, `name@domain`."""

from __future__ import annotations

import errno
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.platform.file_system import why_unstorable
from pybatchd.common.platform.local_accounts import Account, find_account
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN

# An owner's name becomes part of file names.
MAX_OWNER_BYTES = 200


def job_account_file(home: Home) -> Path:
    return home.path / "job-account"


def job_account_name(home: Home) -> str:
    """Return the account that the administrator has named for all owners' jobs and shadows, or ""."""
    try:
        return job_account_file(home).read_text(encoding="utf-8").strip()
    except FileNotFoundError:
        return ""


def account_for(home: Home, config: Config, user: str, is_local: bool = False) -> Account | None:
    """Return the account that works for the owner, or None if it must borrow a pool account.

    Raises OSError.
    """
    if not (name := job_account_name(home)):
        return own_account(config, user, is_local)
    account = find_account(name)
    if account is None or account.is_privileged:
        raise OSError(errno.EACCES, "The jobs' account is unknown, or its domain is out of reach", name)
    return account


def own_account(config: Config, user: str, is_local: bool = False) -> Account | None:
    """Return the owner's own account, or None if the owner has none here and borrows a pool account.

    `is_local` means that the owner has jobs in this host's queue, perhaps from under an earlier UID_DOMAIN.
    """
    name, _, domain = user.rpartition("@")
    own_domain = (config.text("UID_DOMAIN") or "").lower()
    # A schedd that is given a domain of its own has its users treated like those of another host.
    is_local = is_local and (config.text("SCHEDD.UID_DOMAIN") or own_domain).lower() == own_domain
    is_trusted = is_local or domain.lower() == own_domain
    return find_account(name) if is_trusted and domain != REMOTE_DOMAIN else None


def find_person(home: Home, name: str) -> Account | None:
    """Look up a person's account. Return None for an account of the system or of the pool."""
    account = find_account(name)
    return account if account and account.is_a_persons and account.name not in _pools_own(home) else None


def _pools_own(home: Home) -> list[str]:
    return [home.service_account, *home.pool_accounts, job_account_name(home)] if home.is_system else []


def refuse_owner(home: Home, config: Config, user: str, is_local: bool = False) -> str:
    """Return why this host runs nothing for that owner, or "" if it does."""
    if not home.is_system:
        return ""
    if not _is_well_formed(user):
        return f"{user[:MAX_OWNER_BYTES]!r} cannot own jobs: it is not a plain `name@domain`."
    account = own_account(config, user, is_local)
    if account and not find_person(home, account.name):
        return (
            f"a system pool runs no jobs as root or as a system account, and {account.name} is one. "
            "Submit them as an ordinary user."
        )
    return ""


def refuse_super_users(home: Home, config: Config, accounts: list[str]) -> None:
    """A workstation's root can act as each of its users, so none may be a super user of a system pool."""
    for name in accounts if home.is_system else ():
        if name in config.words("QUEUE_SUPER_USERS") or (find_account(name) and not find_person(home, name)):
            raise UserError(
                f"a workstation cannot vouch for {name}, which is a super user or a system account.",
                "Name only ordinary users. The workstation's root can act as each of them.",
            )


def _is_well_formed(user: str) -> bool:
    name, _, domain = user.rpartition("@")
    is_plain = user.isprintable() and not any(character in user for character in "/\\ ")
    is_plain = is_plain and not why_unstorable(user)
    return bool(name and domain and is_plain and len(user.encode("utf-8")) <= MAX_OWNER_BYTES)
