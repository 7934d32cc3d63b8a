"""The pool's use: now, over time as the collector has kept it, and by user as the schedds have."""

from __future__ import annotations

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.batches import QueryUsage, Usage
from pybatchd.common.protocol.messages.pool_use import QueryPoolUse, QueryTotals
from pybatchd.rpc.connect import Target, connect
from pybatchd.web.pool_client import Json, PoolClient, as_json

SPANS_S = (300, 3600, 21600, 86400, 7 * 86400, 30 * 86400)

_HOUR_S = 3600
_MAX_STEPS = 60
_CHARTED_USERS = 5
_LISTED_USERS = 20
# A schedd that is slower than this is left out, so that it does not hold up the whole page.
_SCHEDD_TIMEOUT_S = 2.0
_SCHEDDS_AT_ONCE = 16


def describe_present(pool: PoolClient) -> Json:
    return as_json(pool.ask("collector", QueryTotals()))


def describe_use(pool: PoolClient, span_s: int) -> Json:
    use, now = pool.ask("collector", QueryPoolUse(span_s)), time.time()
    return {"start": now - span_s, "end": now, "step": use.step_s, "points": list(map(vars, use.points))}


def describe_users(pool: PoolClient, span_s: int) -> Json:
    """Return each user's mean cores over time, and core-hours. The schedds keep whole hours only."""
    span_s, now = max(span_s, 86400), time.time()
    step_hours = -(-span_s // (_MAX_STEPS * _HOUR_S))
    step_s = step_hours * _HOUR_S
    start = int(now - span_s) // step_s * step_s
    totals = pool.ask("collector", QueryTotals())
    targets = [pool.of_schedd(name).target for name in totals.schedds]
    with ThreadPoolExecutor(_SCHEDDS_AT_ONCE) as threads:
        answers = list(threads.map(_usage_at, targets, [QueryUsage(start, None, step_hours)] * len(targets)))
    core_s: defaultdict[str, defaultdict[float, float]] = defaultdict(lambda: defaultdict(float))
    gpu_s: defaultdict[str, float] = defaultdict(float)
    for each in (row for answer in answers for row in answer or ()):
        # As in `pyusage`, a user's jobs from several submit hosts differ only in the domain.
        user = each.user.rpartition("@")[0] or each.user
        core_s[user][each.start] += each.core_s
        gpu_s[user] += each.gpu_s
    hours = {user: sum(by_step.values()) / _HOUR_S for user, by_step in core_s.items()}
    users = sorted(hours, key=lambda user: (-hours[user], user))
    groups = [[user] for user in users[:_CHARTED_USERS]] + [users[_CHARTED_USERS:]]
    points = []
    for begin in range(start, int(now), step_s):
        length_s = min(step_s, now - begin)
        cores = [sum(core_s[user][begin] for user in group) / length_s for group in groups if group]
        points.append({"time": begin + length_s / 2, **{str(at): mean for at, mean in enumerate(cores)}})
    return {
        "start": start,
        "end": now,
        "step": step_s,
        "points": points,
        "charted": users[:_CHARTED_USERS],
        "users": [
            {"name": user, "hours": hours[user], "gpu_hours": gpu_s[user] / _HOUR_S}
            for user in users[:_LISTED_USERS]
        ],
        "total": len(users),
        "silent": [name for name, answer in zip(totals.schedds, answers, strict=True) if answer is None],
    }


def _usage_at(target: Target, query: QueryUsage) -> list[Usage] | None:
    try:
        with connect(target, "schedd", _SCHEDD_TIMEOUT_S) as schedd:
            usage = (page := schedd.ask(query)).usage
            while page.next is not None:
                usage += (page := schedd.ask(query.replace(since=page.next))).usage
    except UserError:
        return None
    return usage
