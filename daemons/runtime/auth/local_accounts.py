"""Which accounts of this host a daemon lets in, and as what."""

from __future__ import annotations

from pybatchd.common.platform.account import SUPERUSER, account_name
from pybatchd.common.pool.control.owners import find_person, job_account_name
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN, worker_name
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.schema import Role
from pybatchd.daemons.runtime.events import Peer


def administrators(home: Home) -> frozenset[str]:
    """The local accounts that run the pool."""
    return frozenset({SUPERUSER, home.service_account} if home.is_system else {account_name()})


def is_administrator(home: Home, peer: Peer) -> bool:
    return not peer.host and not peer.is_remote_user and peer.account in administrators(home)


def refuse_local(home: Home, role: Role, name: str, account: str | None) -> Refusal | None:
    """Judge a caller's Hello. `account` is what it has proved, if anything."""
    own = account_name()
    if not home.is_system:
        if account == own:
            return None
        return Refusal(f"this pool admits only {own}.", "Start your own: `pymaster start`.")
    if not account:
        return Refusal("the pool cannot tell which account is calling.", "Run the command on its host.")
    if not _may_play(home, role, account):
        return Refusal(f"{account} may not speak as the {role} {name}".rstrip() + ".")
    if own != home.service_account and account not in (own, *administrators(home)):
        return Refusal(f"this daemon works only for {own}.")
    return None


def acting_for(home: Home, role: Role, name: str, account: str) -> str:
    """The caller's own account, unless it is a DAG manager under the account that all jobs share.

    That greets with the name of its owner, who must be one that the pool works for now.
    """
    if role is Role.DAGMAN and account == job_account_name(home) and name in home.owners():
        owner, _, domain = name.rpartition("@")
        if domain != REMOTE_DOMAIN and (person := find_person(home, owner)):
            return person.name
    return account


def _may_play(home: Home, role: Role, account: str) -> bool:
    if role in (Role.CLIENT, Role.DAGMAN) or account == SUPERUSER:
        return True
    if role in (Role.SHADOW, Role.STARTER) and account != home.service_account:
        workers = (worker_name(role.value, owner, True) for owner in home.owners())
        return any(home.account_of(worker) == account and home.pid(worker) for worker in workers)
    return role is not Role.MASTER and account == home.service_account
