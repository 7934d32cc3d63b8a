"""The handlers of the requests about batches, DAGs and jobs, by their paths below /api/."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pybatchd.common.protocol.messages.batches import FindBatches
from pybatchd.web import actions, batches, images, jobs, rows
from pybatchd.web.dags import describe_dag
from pybatchd.web.job_output import STREAMS, describe_output
from pybatchd.web.parameters import Handler, job_id, number, one_of, option
from pybatchd.web.pool_client import Json, PoolClient

_HAS_ENDED = {"": None, "queued": False, "ended": True}


def _cluster(request: Request) -> int:
    return number(request, "cluster")


def _job(request: Request) -> str:
    return str(job_id(option(request, "job")))


def _search(pool: PoolClient, request: Request) -> Json:
    query = FindBatches(
        option(request, "search").strip(),
        option(request, "owner").strip(),
        since=number(request, "since") or None,
        until=number(request, "until") or None,
        has_ended=_HAS_ENDED[one_of(option(request, "show"), _HAS_ENDED)],
        only_dags=bool(option(request, "dags")),
        cursor=number(request, "cursor") or None,
        limit=number(request, "limit", rows.PAGE_ROWS),
    )
    return batches.search(pool, query)


def _rows(pool: PoolClient, request: Request) -> Json:
    start = job_id(option(request, "from") or "0.0")
    part = rows.read_part(pool, _cluster(request), start, number(request, "size") or None)
    state = one_of(option(request, "state"), ("", *rows.STATES))
    return {**rows.grid(part), **rows.listing(pool, part, state, number(request, "page"))}


def _dag(pool: PoolClient, request: Request) -> Json:
    box = number(request, "box", -1)
    return describe_dag(
        pool, _cluster(request), box, option(request, "search").strip(), number(request, "nodes")
    )


def _subject(pool: PoolClient, request: Request) -> actions.Subject:
    if "job" in request.path_params:
        return actions.one_job(pool, _job(request))
    return actions.whole_batch(pool, _cluster(request), number(request, "newest") or None)


def _plan(pool: PoolClient, request: Request) -> Json:
    action = one_of(option(request, "action"), actions.PLANNED)
    return actions.plan(pool, _subject(pool, request), action)


def _act(pool: PoolClient, request: Request) -> Json:
    pool.refuse_at_others_queue()
    action = one_of(option(request, "action"), actions.ACTIONS)
    changes = [(name, text) for name in actions.FIELDS if (text := option(request, name).strip())]
    return {"message": actions.act(pool, _subject(pool, request), action, changes)}


def _image(pool: PoolClient, request: Request) -> Response:
    data, media_type = images.read_image(pool, _job(request), option(request, "path"))
    return Response(data, media_type=media_type)


QUERIES: dict[str, Handler] = {
    "batches": _search,
    "batches/{cluster}": lambda pool, request: batches.describe_batch(pool, _cluster(request)),
    "batches/{cluster}/jobs": _rows,
    "batches/{cluster}/dag": _dag,
    "batches/{cluster}/images": lambda pool, request: images.of_batch(pool, _cluster(request)),
    "batches/{cluster}/plan": _plan,
    "jobs/{job}": lambda pool, request: jobs.describe_job(pool, _job(request)),
    "jobs/{job}/latest": lambda pool, request: rows.latest_job(pool, job_id(_job(request))),
    "jobs/{job}/reason": lambda pool, request: jobs.describe_reason(pool, _job(request)),
    "jobs/{job}/output": lambda pool, request: describe_output(
        pool, _job(request), one_of(option(request, "stream"), STREAMS), number(request, "node")
    ),
    "jobs/{job}/images": lambda pool, request: images.of_job(pool, _job(request)),
    "jobs/{job}/image": _image,
    "jobs/{job}/plan": _plan,
}
ACTIONS: dict[str, Handler] = {"jobs/{job}/{action}": _act, "batches/{cluster}/{action}": _act}
