"""The HTTP routes. Handlers block, so they run in threads, and their errors are answered as JSON."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.rpc.connect import RefusedError
from pybatchd.web import metrics
from pybatchd.web.authorization import problem_response
from pybatchd.web.batches import FILTERS, Batches
from pybatchd.web.dags import describe_dag
from pybatchd.web.fair_share import describe_shares
from pybatchd.web.health import describe_daemons, describe_report
from pybatchd.web.job_files import STREAMS, describe_output
from pybatchd.web.jobs import ACTIONS, act, describe_job, describe_reason, job_rows
from pybatchd.web.machines import describe_machine, describe_machines
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient
from pybatchd.web.usage import SPANS_S, UsageHistory, describe_present

_STATIC = Path(__file__).with_name("static")
# The system's own table may call a script plain text, which a browser would refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_THREADS_PER_ROUTE = 4


class _BadRequestError(UserError):
    pass


_STATUSES = {_BadRequestError: 400, NotFoundError: 404, RefusedError: 409}


def make_app(pool: PoolClient, usage: UsageHistory) -> Starlette:
    batches = Batches(pool)

    def act_on(request: Request, ids: Callable[[str], list[str]]) -> Json:
        action = _one_of(request.path_params["action"], ACTIONS)
        answer = act(pool, action, ids(action))
        batches.forget()
        return answer

    def clusters_to_act_on(request: Request, action: str) -> list[str]:
        newest = _option(request, "newest")
        return batches.clusters_to_act_on(
            _cluster(request), action == "remove", _number(newest) if newest else None
        )

    def usage_over_time(request: Request) -> Json:
        span = _one_of(_option(request, "span"), ("", *map(str, SPANS_S)))
        return usage.describe(int(span) if span else None, time.time())

    def dag(request: Request) -> Json:
        box = _option(request, "box")
        return describe_dag(pool, _job(request), _number(box) if box else None, _option(request, "search"))

    queries: dict[str, Callable[[Request], Json]] = {
        "pool": lambda _: describe_present(pool),
        "usage": usage_over_time,
        "machines": lambda request: describe_machines(pool.slots(), _option(request, "search")),
        "machine": lambda request: describe_machine(pool, _option(request, "name")),
        "shares": lambda _: describe_shares(pool),
        "daemons": lambda _: describe_daemons(pool.home),
        "report": lambda request: describe_report(pool.home, _option(request, "name")),
        "history": lambda _: job_rows(pool, Selection(), is_history=True),
        "batches": lambda request: batches.describe_all(_option(request, "search")),
        "batches/{cluster}": lambda request: batches.describe_one(
            _cluster(request), _one_of(_option(request, "state"), FILTERS), _option(request, "cursor")
        ),
        "jobs/{job}": lambda request: describe_job(pool, _job(request)),
        "jobs/{job}/reason": lambda request: describe_reason(pool, _job(request)),
        "jobs/{job}/output": lambda request: describe_output(
            pool, _job(request), _one_of(_option(request, "stream"), tuple(STREAMS))
        ),
        "jobs/{job}/dag": dag,
    }
    actions: dict[str, Callable[[Request], Json]] = {
        "jobs/{job}/{action}": lambda request: act_on(request, lambda _: [_job(request)]),
        "batches/{cluster}/{action}": lambda request: act_on(
            request, lambda action: clusters_to_act_on(request, action)
        ),
    }
    routes = [
        _file_route("/", _STATIC / "index.html"),
        *(_file_route(f"/static/{path.name}", path) for path in _STATIC.iterdir() if path.suffix in _TYPES),
        _route("/metrics", "GET", lambda _: Response(metrics.scrape(pool), media_type=metrics.CONTENT_TYPE)),
        *(_json_route(path, "GET", handler) for path, handler in queries.items()),
        *(_json_route(path, "POST", handler) for path, handler in actions.items()),
    ]
    return Starlette(routes=routes)


def _file_route(address: str, path: Path) -> Route:
    content = path.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=_TYPES[path.suffix])

    return Route(address, endpoint)


def _json_route(path: str, method: str, handler: Callable[[Request], Json]) -> Route:
    return _route(f"/api/{path}", method, lambda request: _as_json(handler(request)))


def _as_json(answer: Json) -> Response:
    # The JSON is ASCII, since users' text need not be UTF-8. JSON has no infinity, so that becomes 0.
    try:
        text = json.dumps(answer, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(answer), parse_constant=lambda _: 0))
    return Response(text, media_type="application/json")


def _route(address: str, method: str, handler: Callable[[Request], Response]) -> Route:
    # Each route has its own threads, so that a stuck daemon or disk delays only the routes that need it.
    threads = trio.CapacityLimiter(_THREADS_PER_ROUTE)

    async def endpoint(request: Request) -> Response:
        try:
            return await trio.to_thread.run_sync(handler, request, abandon_on_cancel=True, limiter=threads)
        except UserError as error:
            problem = f"{error.where}: {error.problem}" if error.where else error.problem
            return problem_response(_STATUSES.get(type(error), 503), Notice(problem, error.remedy))
        except OSError as error:
            return problem_response(503, Notice(str(error)))

    return Route(address, endpoint, methods=[method])


def _option(request: Request, name: str) -> str:
    return request.query_params.get(name, "")


def _one_of(word: str, words: tuple[str, ...]) -> str:
    if word not in words:
        raise _BadRequestError(f'"{word[:80]}" is not one of: {", ".join(filter(None, words))}.')
    return word


def _number(text: str) -> int:
    selector = parse_job_selector(text)
    if selector is None or selector[1] is not None:
        raise _BadRequestError(f'"{text[:80]}" is not a whole number.')
    return selector[0]


def _cluster(request: Request) -> int:
    return _number(request.path_params["cluster"])


def _job(request: Request) -> str:
    text = request.path_params["job"]
    selector = parse_job_selector(text)
    if selector is None or selector[1] is None:
        raise _BadRequestError(f'"{text[:80]}" is not a job id.', "Write it as in 12.0.")
    return f"{selector[0]}.{selector[1]}"
