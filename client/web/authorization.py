"""Decides who may use the dashboard. What a user may then do is left to the daemons.

There is no cookie, since browsers send it to all ports of a host.
"""

from __future__ import annotations

import re
import secrets
from typing import Protocol

import trio
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform.account import account_name, is_superuser
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.logins import CheckLogin
from pybatchd.rpc.connect import Login, Target
from pybatchd.rpc.connection import DeniedError
from pybatchd.web.pool_client import PoolClient, Visitor
from pybatchd.web.session import ask_keeper, parse_token
from pybatchd.web.tokens import Tokens

# Any port is accepted, because an SSH tunnel may use its own.
_LOOPBACK_HOST = re.compile(r"(127(\.[0-9]{1,3}){3}|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_FOREIGN = Notice("pyweb answers only its own pages, on this host.", "Open the address that it printed.")
_CHECKS_PER_HOST = 8


def problem_response(status: int, notice: Notice) -> JSONResponse:
    # A file name in a message need not be UTF-8.
    problem, remedy = (text.encode(errors="replace").decode() for text in notice[:2])
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"problem": problem, "remedy": remedy}, status, challenge)


class Access(Protocol):
    async def admit(self, token: str, path: str) -> PoolClient:
        """Return the client for a request with this token. Raise DeniedError if the token is not valid."""


class TokenAccess:
    """A user's own pyweb. Whoever has its token gets the rights of the account that started it."""

    def __init__(self, target: Target, tokens: Tokens) -> None:
        self._target = target
        self._tokens = tokens

    async def admit(self, token: str, path: str) -> PoolClient:
        if not any(
            _is_same(token, each) for each in (self._tokens if path == "/metrics" else self._tokens[:1])
        ):
            remedy = "Open the whole address that pyweb printed when it started."
            raise DeniedError("this needs pyweb's token.", remedy)
        is_administrator = is_superuser() or not self._target.home.is_system
        return PoolClient(self._target, Visitor(account_name(), is_administrator))


class LoginAccess:
    """The service. It checks each request with the login's host, so that a revocation acts at once."""

    def __init__(self, home: Home, metrics_token: str | None) -> None:
        self._home = home
        self._metrics_token = metrics_token
        # Each host has its own threads, so that one that is down delays only its own users.
        self._threads = {"": trio.CapacityLimiter(_CHECKS_PER_HOST)}
        # Anybody can make up a host's name, so a host gets those only once it has confirmed a login.
        self._shared_threads = trio.CapacityLimiter(_CHECKS_PER_HOST)

    async def admit(self, token: str, path: str) -> PoolClient:
        if path == "/metrics" and _is_same(token, self._metrics_token):
            return PoolClient(Target(self._home, login=Login()), Visitor())
        login = parse_token(token)
        target = Target(self._home, login.host, login)
        if path == "/api/login":
            # This token is a link's, which the route checks by using it.
            return PoolClient(target, Visitor())
        threads = self._threads.get(login.host, self._shared_threads)
        answer = await trio.to_thread.run_sync(
            ask_keeper, self._home, login, CheckLogin(login.secret), abandon_on_cancel=True, limiter=threads
        )
        [row] = answer.logins
        self._threads.setdefault(login.host, trio.CapacityLimiter(_CHECKS_PER_HOST))
        return PoolClient(target, Visitor(row.account, row.is_administrator and not login.host))


def _is_same(shown: str, token: str | None) -> bool:
    return token is not None and secrets.compare_digest(shown.encode(), token.encode())


class Guard:
    """ASGI middleware that refuses requests from other sites, and gives the others their `state.pool`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = await self._choose(scope)
        await answer(scope, receive, send_with_headers)

    async def _choose(self, scope: Scope) -> ASGIApp:
        request, path = HTTPConnection(scope), scope["path"]
        if scope["type"] != "http" or _is_foreign(request):
            return problem_response(403, _FOREIGN)
        # The page and its scripts say nothing about the pool.
        if path == "/" or path.startswith("/static/"):
            return self._app
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            pool = await self._access.admit(token.strip() if scheme.lower() == "bearer" else "", path)
        except UserError as error:
            status = 401 if isinstance(error, DeniedError) else 503
            return problem_response(status, Notice(error.problem, error.remedy))
        # The state that the server passes in is shared by all requests of a connection.
        scope["state"] = {"pool": pool.of_schedd(request.query_params.get("schedd", ""))}
        return self._app


def _is_foreign(request: HTTPConnection) -> bool:
    headers, scheme = request.headers, request.scope["scheme"]
    host = headers.get("host", "")
    # Over TLS, the certificate keeps another site from pointing its own name at this server.
    if scheme != "https" and not _LOOPBACK_HOST.fullmatch(host):
        return True
    if headers.get("origin", f"{scheme}://{host}") != f"{scheme}://{host}":
        return True
    is_link_to_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link_to_page
