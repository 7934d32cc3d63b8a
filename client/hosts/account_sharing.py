"""The pool's choice of whether a login name means the same person on every host."""

from __future__ import annotations

import contextlib
import io

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import load_config
from pybatchd.common.platform.private_files import replace_durably
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.pool_domain import SHARING_SETTING, PoolDomain
from pybatchd.hosts.pool_control import reconfigure_pool

_FILE = "90-accounts.conf"
_SHARED = (
    "Accounts are shared: jobs run as their owners, and each person has one fair share. This trusts that a "
    "login name is the same person on every host, and lets root on this host and on each submit host act as "
    "any ordinary user on all of them. `pymaster invite --accounts separate` changes that."
)
_SEPARATE = (
    "Accounts are separate: a host trusts no login name from another UID_DOMAIN, and runs such jobs under "
    "pool accounts. If a name is the same person on every host, and you trust root on each submit host, "
    "`pymaster invite --accounts shared` lets jobs run as their owners, with one fair share each."
)


def read_choice(word: str | None) -> bool | None:
    """Return whether accounts are to be shared, or None if the command line does not say."""
    if word is not None and word.lower() not in ("shared", "separate"):
        raise UserError(
            f'"{word}" is no choice of accounts.', "Give --accounts shared or --accounts separate."
        )
    return None if word is None else word.lower() == "shared"


def choose_accounts(home: Home, is_shared: bool | None) -> str:
    """Put the choice into force, if there is one. Return what the pool then trusts."""
    if is_shared is not None:
        path = home.config_folder / _FILE
        before = path.read_bytes() if path.exists() else None
        text = f"# Written by `pymaster invite --accounts`.\n{SHARING_SETTING} = {str(is_shared).lower()}\n"
        replace_durably(path, text.encode(), is_public=True)
        try:
            _put_into_force(home, is_shared)
        except UserError:
            if before is None:
                path.unlink()
            else:
                replace_durably(path, before, is_public=True)
            raise
    return _SHARED if PoolDomain.of(load_config(home.path, "COLLECTOR")).is_shared else _SEPARATE


def _put_into_force(home: Home, is_shared: bool) -> None:
    config = load_config(home.path, "COLLECTOR")
    if PoolDomain.of(config).is_shared != is_shared:
        problem = f"this line sets {SHARING_SETTING} otherwise."
        raise UserError(problem, "Remove it, and invite again.", config.location(SHARING_SETTING))
    with contextlib.redirect_stdout(io.StringIO()):
        reconfigure_pool(home)
