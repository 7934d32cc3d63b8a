"""This host's logins to the dashboard, which `common/protocol/messages/logins.py` describes.

Each is a file that is named after the hash of its secret, so every daemon of the host sees a change at once.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.pool.security.storage import save_secret
from pybatchd.common.protocol.messages import logins as messages
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import HostRole
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.auth.local_accounts import administrators

# Past this many, a new link ends the user's oldest login.
MAX_LOGINS_PER_USER = 20

_AGAIN = "Run `pyweb login`, and open the link that it prints."
_ID_LENGTH = 8
log = structlog.get_logger()


class InvalidSecretError(UserError):
    """The secret opens no link or login."""


class Login(NamedTuple):
    """Who asked for a link."""

    account: str
    # The certificate that a caller from another host showed. Revoking it ends the login.
    holder: CertificateHolder | None
    created_at: float = 0.0
    expires_at: float = 0.0
    is_used: bool = False

    def is_of_same_user(self, other: Login) -> bool:
        keys = [each.holder and each.holder.key_id for each in (self, other)]
        return self.account == other.account and keys[0] == keys[1]


class LoginStore:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.logins_folder

    def find(self, secret: str, revoked_keys: frozenset[str]) -> Login:
        """Return the login that this secret opens. Raise InvalidSecretError if there is none."""
        login = self._read(self._path(secret))
        if login is None or not login.is_used or (login.holder and login.holder.key_id in revoked_keys):
            raise InvalidSecretError("this login has expired, or was revoked.", _AGAIN)
        return login

    def answer(
        self, caller: Login, request: Message, lifetime_s: float, revoked_keys: frozenset[str]
    ) -> Message:
        try:
            match request:
                case messages.CheckLogin(secret, logs_out):
                    login = self.find(secret, revoked_keys)
                    if logs_out:
                        self._path(secret).unlink(missing_ok=True)
                    return self._rows({self._path(secret): login})
                case messages.UseLink(secret):
                    return self._use_link(secret, lifetime_s)
                case messages.NewLink() if caller.account:
                    return self._new_link(caller, lifetime_s)
                case messages.ListLogins():
                    return self._rows(self._visible_to(caller))
                case messages.RevokeLogins(names):
                    return self._revoke(caller, names)
        except InvalidSecretError as error:
            return Refusal(error.problem, error.remedy, is_denied=True)
        except OSError as error:
            return Refusal(f"the logins in {self._folder} cannot be changed: {error.strerror}.")
        return Refusal("that host cannot tell who you are.", "Run the command where you submit jobs.")

    def _new_link(self, caller: Login, lifetime_s: float) -> messages.LoginSecret:
        own = [path for path, login in self._all().items() if login.is_of_same_user(caller)]
        for path in own[: 1 - MAX_LOGINS_PER_USER]:
            path.unlink(missing_ok=True)
        return self._store(caller, min(lifetime_s, messages.LINK_LIFETIME_S))

    def _use_link(self, secret: str, lifetime_s: float) -> messages.LoginSecret:
        login = self._read(path := self._path(secret))
        if login and not login.is_used:
            # Of two daemons that are given the same link at once, only one can delete it.
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
                log.info("logged_in", account=login.account)
                return self._store(login._replace(is_used=True), lifetime_s)
        raise InvalidSecretError("this link has been used, has expired, or was revoked.", _AGAIN)

    def _revoke(self, caller: Login, names: list[str]) -> messages.Logins:
        revoked = {}
        for path, login in self._visible_to(caller).items():
            is_named = login.account in names or path.name[:_ID_LENGTH] in names
            if is_named if names else login.is_of_same_user(caller):
                path.unlink(missing_ok=True)
                log.info("login_revoked", account=login.account, by=caller.account)
                revoked[path] = login
        return self._rows(revoked)

    def _visible_to(self, caller: Login) -> dict[Path, Login]:
        sees_all = self._is_administrator(caller)
        return {path: each for path, each in self._all().items() if sees_all or each.is_of_same_user(caller)}

    def _is_administrator(self, login: Login) -> bool:
        return login.holder is None and login.account in administrators(self._home)

    def _rows(self, logins: dict[Path, Login]) -> messages.Logins:
        return messages.Logins(
            [
                messages.LoginRow(
                    path.name[:_ID_LENGTH],
                    each.account,
                    self._is_administrator(each),
                    each.created_at,
                    each.expires_at,
                    each.is_used,
                )
                for path, each in logins.items()
            ]
        )

    def _store(self, login: Login, lifetime_s: float) -> messages.LoginSecret:
        secret, now = secrets.token_urlsafe(24), time.time()
        login = login._replace(created_at=now, expires_at=now + lifetime_s)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        save_secret(self._path(secret), json.dumps(login))
        return messages.LoginSecret(secret, login.expires_at)

    def _all(self) -> dict[Path, Login]:
        """Return the valid logins, oldest first, and delete the others."""
        found = []
        for path in self._folder.glob("*.json"):
            if login := self._read(path):
                found.append((path, login))
            else:
                path.unlink(missing_ok=True)
        return dict(sorted(found, key=lambda each: each[1].created_at))

    def _read(self, path: Path) -> Login | None:
        try:
            account, holder, *rest = json.loads(path.read_bytes())
            if holder:
                holder = CertificateHolder(*holder)._replace(host_role=HostRole(holder[1]))
            login = Login(account, holder, *rest)
        except (OSError, ValueError, TypeError):
            return None
        return login if time.time() < login.expires_at else None

    def _path(self, secret: str) -> Path:
        return self._folder / f"{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}.json"
