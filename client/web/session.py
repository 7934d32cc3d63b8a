"""Begins, describes and ends a browser's login. A token is `secret@host`, or a secret of the central host."""

from __future__ import annotations

import contextlib
import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.logins import CheckLogin, UseLink
from pybatchd.common.protocol.messages.pool_use import QueryTotals
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.rpc.connect import Login, Target, connect_to_logins
from pybatchd.rpc.connection import DeniedError
from pybatchd.web.parameters import BadRequestError
from pybatchd.web.pool_client import TIMEOUT_S, Json, PoolClient

_TOKEN = re.compile(r"([A-Za-z0-9_-]{16,64})(?:@([A-Za-z0-9_.-]{1,253}))?")


def parse_token(token: str) -> Login:
    if not (parts := _TOKEN.fullmatch(token)):
        remedy = "Run `pyweb login` where you submit jobs, and open the link that it prints."
        raise DeniedError("you are not logged in.", remedy)
    return Login(parts[1], parts[2] or "")


def ask_keeper(home: Home, login: Login, request: Request[Reply]) -> Reply:
    """Ask the host that keeps the login."""
    try:
        keeper = connect_to_logins(Target(home, login.host, Login()), TIMEOUT_S)
    except UserError:
        # The caller is not known yet, and the cause may name the pool's hosts.
        remedy = "This page keeps trying. A link from `pyweb login` on another host works meanwhile."
        raise UserError("the host at which you logged in does not answer.", remedy) from None
    with keeper:
        return keeper.ask(request)


def log_in(pool: PoolClient) -> Json:
    link = _login_of(pool)
    return {"token": link._replace(secret=ask_keeper(pool.home, link, UseLink(link.secret)).secret).token}


def log_out(pool: PoolClient) -> Json:
    login = _login_of(pool)
    ask_keeper(pool.home, login, CheckLogin(login.secret, logs_out=True))
    return {}


def describe_session(pool: PoolClient) -> Json:
    schedds: list[str] = []
    with contextlib.suppress(UserError):
        schedds = pool.ask("collector", QueryTotals()).schedds
    return {
        "account": pool.visitor.account,
        "has_login": pool.target.login is not None,
        "is_read_only": pool.is_others_queue,
        "schedds": schedds,
        "schedd": pool.schedd_among(schedds),
    }


def _login_of(pool: PoolClient) -> Login:
    if pool.target.login is None:
        raise BadRequestError("this pyweb has a token, and no logins.", "Open the address that it printed.")
    return pool.target.login
