"""Which accounts of this host a daemon admits, and in which roles."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import SUPERUSER, account_name
from pybatchd.common.pool.control.owners import find_person, job_account_name
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN, worker_name
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer


def administrators(home: Home) -> frozenset[str]:
    """Return the local accounts that run the pool."""
    return frozenset({SUPERUSER, home.service_account} if home.is_system else {account_name()})


def is_administrator(home: Home, peer: Peer) -> bool:
    return not peer.host and not peer.is_remote_user and peer.account in administrators(home)


def admit_account(home: Home, role: Role, name: str, account: str | None) -> str:
    """Return the account that a local caller acts for, or raise UserError if it is not admitted.

    `role` and `name` are from its Hello, and `account` is the one that it has proved, if any.
    """
    own = account_name()
    if not home.is_system:
        if account != own:
            raise UserError(f"this pool admits only {own}.", "Start your own: `pymaster start`.")
        return own
    if not account:
        raise UserError("the pool cannot tell which account is calling.", "Run the command on its host.")
    if not _may_take_role(home, role, account):
        raise UserError(f"{account} may not speak as the {role} {name}".rstrip() + ".")
    if own != home.service_account and account not in (own, *administrators(home)):
        raise UserError(f"this daemon works only for {own}.")
    # A DAG manager that runs under the shared job account acts for the owner whom its Hello names.
    if role is Role.DAGMAN and account == job_account_name(home) and name in home.owners():
        owner, _, domain = name.rpartition("@")
        if domain != REMOTE_DOMAIN and (person := find_person(home, owner)):
            return person.name
    return account


def _may_take_role(home: Home, role: Role, account: str) -> bool:
    if role in (Role.CLIENT, Role.DAGMAN) or account == SUPERUSER:
        return True
    if role in (Role.SHADOW, Role.STARTER) and account != home.service_account:
        workers = (worker_name(role.value, owner, True) for owner in home.owners())
        return any(home.account_of(worker) == account and home.pid(worker) for worker in workers)
    return role is not Role.MASTER and account == home.service_account
