"""The HTTP routes. Handlers block, so they run in threads, and their errors are answered as JSON."""

from __future__ import annotations

import json
import weakref
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.rpc.connection import DeniedError, RefusedError
from pybatchd.web import batch_routes, metrics, pool_routes
from pybatchd.web.authorization import problem_response
from pybatchd.web.parameters import BadRequestError, Handler
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

_STATIC = Path(__file__).with_name("static")
# The system's own table may call a script plain text, which a browser would refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_REQUESTS_AT_ONCE = 4
_SMALL_ANSWER_BYTES = 2**18
_STATUSES = {BadRequestError: 400, DeniedError: 403, NotFoundError: 404, RefusedError: 409}


def make_app() -> Starlette:
    queries, actions = pool_routes.QUERIES | batch_routes.QUERIES, pool_routes.ACTIONS | batch_routes.ACTIONS
    routes = [
        _file_route("/", _STATIC / "index.html"),
        *(_file_route(f"/static/{path.name}", path) for path in _STATIC.iterdir() if path.suffix in _TYPES),
        Route("/metrics", _Endpoint(lambda pool, _: metrics.scrape(pool)), methods=["GET"]),
        *(Route(f"/api/{path}", _Endpoint(handler), methods=["GET"]) for path, handler in queries.items()),
        *(Route(f"/api/{path}", _Endpoint(handler), methods=["POST"]) for path, handler in actions.items()),
    ]
    return Starlette(routes=routes)


def _file_route(address: str, path: Path) -> Route:
    content = path.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=_TYPES[path.suffix])

    return Route(address, endpoint)


def _as_json(answer: Json) -> Response:
    # The JSON is ASCII, since users' text need not be UTF-8. JSON has no infinity, so that becomes 0.
    try:
        text = json.dumps(answer, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(answer), parse_constant=lambda _: 0))
    return Response(text, media_type="application/json")


class _Endpoint:
    """Runs one route's handler.

    Each visitor has a few requests at a time on each route. So a stuck daemon or disk delays only the
    visitors and routes that need it.
    """

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._turns = weakref.WeakValueDictionary[tuple[str, str], trio.CapacityLimiter]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        pool: PoolClient = request.state.pool
        # Until a link has been used, the host that it names may be made up.
        login = pool.target.login if pool.visitor.account else None
        visitor = pool.visitor.account, login.host if login else ""
        async with self._turns.setdefault(visitor, trio.CapacityLimiter(_REQUESTS_AT_ONCE)):
            # Without a limiter of its own, the call would wait for trio's, which all visitors share.
            response = await trio.to_thread.run_sync(
                self._answer, pool, request, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
            # A large answer keeps its turn until it is read, so that unread ones cannot fill the memory.
            if len(response.body) > _SMALL_ANSWER_BYTES:
                await response(scope, receive, send)
                return
        await response(scope, receive, send)

    def _answer(self, pool: PoolClient, request: Request) -> Response:
        try:
            answer = self._handler(pool, request)
        except UserError as error:
            problem = f"{error.where}: {error.problem}" if error.where else error.problem
            return problem_response(_STATUSES.get(type(error), 503), Notice(problem, error.remedy))
        except OSError as error:
            return problem_response(503, Notice(str(error)))
        return answer if isinstance(answer, Response) else _as_json(answer)
