"""The HTTP routes. Handlers block, so they run in threads, and their errors are answered as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.rpc.connection import DeniedError, RefusedError
from pybatchd.web import batch_routes, metrics, pool_routes
from pybatchd.web.authorization import problem_response
from pybatchd.web.parameters import BadRequestError
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

_STATIC = Path(__file__).with_name("static")
# The system's own table may call a script plain text, which a browser would refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_THREADS_PER_ROUTE = 4


_STATUSES = {BadRequestError: 400, DeniedError: 403, NotFoundError: 404, RefusedError: 409}


def make_app() -> Starlette:
    queries, actions = pool_routes.QUERIES | batch_routes.QUERIES, pool_routes.ACTIONS | batch_routes.ACTIONS
    routes = [
        _file_route("/", _STATIC / "index.html"),
        *(_file_route(f"/static/{path.name}", path) for path in _STATIC.iterdir() if path.suffix in _TYPES),
        _route(
            "/metrics", "GET", lambda pool, _: Response(metrics.scrape(pool), media_type=metrics.CONTENT_TYPE)
        ),
        _route("/api/jobs/{job}/image", "GET", batch_routes.image),
        *(_json_route(path, "GET", handler) for path, handler in queries.items()),
        *(_json_route(path, "POST", handler) for path, handler in actions.items()),
    ]
    return Starlette(routes=routes)


def _file_route(address: str, path: Path) -> Route:
    content = path.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=_TYPES[path.suffix])

    return Route(address, endpoint)


def _json_route(path: str, method: str, handler: Callable[[PoolClient, Request], Json]) -> Route:
    return _route(f"/api/{path}", method, lambda pool, request: _as_json(handler(pool, request)))


def _as_json(answer: Json) -> Response:
    # The JSON is ASCII, since users' text need not be UTF-8. JSON has no infinity, so that becomes 0.
    try:
        text = json.dumps(answer, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(answer), parse_constant=lambda _: 0))
    return Response(text, media_type="application/json")


def _route(address: str, method: str, handler: Callable[[PoolClient, Request], Response]) -> Route:
    # Each route has its own threads, so that a stuck daemon or disk delays only the routes that need it.
    threads = trio.CapacityLimiter(_THREADS_PER_ROUTE)

    async def endpoint(request: Request) -> Response:
        try:
            return await trio.to_thread.run_sync(
                handler, request.state.pool, request, abandon_on_cancel=True, limiter=threads
            )
        except UserError as error:
            problem = f"{error.where}: {error.problem}" if error.where else error.problem
            return problem_response(_STATUSES.get(type(error), 503), Notice(problem, error.remedy))
        except OSError as error:
            return problem_response(503, Notice(str(error)))

    return Route(address, endpoint, methods=[method])
