"""Decides which requests are allowed. There is no cookie, since browsers send it to all ports of a host."""

from __future__ import annotations

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pybatchd.common.base.errors import Notice
from pybatchd.web.tokens import Tokens

# Any port is accepted, because an SSH tunnel may use its own.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_FOREIGN = Notice("pyweb answers only its own pages, on this host.", "Open the address that it printed.")
_NO_TOKEN = Notice("this needs pyweb's token.", "Open the whole address that pyweb printed when it started.")


def problem_response(status: int, notice: Notice) -> JSONResponse:
    # A file name in a message need not be UTF-8.
    problem, remedy = (text.encode(errors="replace").decode() for text in notice[:2])
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"problem": problem, "remedy": remedy}, status, challenge)


class Guard:
    """ASGI middleware that refuses requests from other sites, or without the token."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._app
        if scope["type"] != "lifespan":
            request = HTTPConnection(scope)
            if scope["type"] != "http" or _is_foreign(request):
                answer = problem_response(403, _FOREIGN)
            elif not self._is_admitted(request):
                answer = problem_response(401, _NO_TOKEN)
        await answer(scope, receive, send_with_headers)

    def _is_admitted(self, request: HTTPConnection) -> bool:
        path = request.scope["path"]
        # The page and its scripts say nothing about the pool.
        if path == "/" or path.startswith("/static/"):
            return True
        scheme, _, shown = request.headers.get("authorization", "").partition(" ")
        accepted = self._tokens if path == "/metrics" else [self._tokens.full]
        return scheme.lower() == "bearer" and any(
            secrets.compare_digest(shown.strip().encode(), token.encode()) for token in accepted if token
        )


def _is_foreign(request: HTTPConnection) -> bool:
    headers = request.headers
    host = headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
        return True
    is_link_to_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link_to_page
