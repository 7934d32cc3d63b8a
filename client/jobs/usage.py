"""Adds up the usage that the schedds have stored."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.batches import QueryUsage, Usage
from pybatchd.jobs.schedd_client import ScheddClient

_HOUR_S = 3600
_MB_PER_GB = 1024
_PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
GROUPINGS = ("user", "project", "group", "host", *_PERIODS)


class Hours(NamedTuple):
    """What jobs held, times the hours for which they ran."""

    core_hours: float = 0.0
    gpu_hours: float = 0.0
    memory_gb_hours: float = 0.0


def check_groupings(by: Sequence[str]) -> None:
    for name in by:
        if name not in GROUPINGS:
            raise UserError(
                f'usage cannot be grouped by "{name[:80]}".', f"Choose from {', '.join(GROUPINGS)}."
            )


def total_usage(
    clients: Iterable[ScheddClient], by: Sequence[str], since: float | None, until: float | None
) -> dict[tuple[str, ...], Hours]:
    """Return the hours for each combination of the values named in `by`, in order. It closes the clients."""
    if since is not None and until is not None and until <= since:
        raise UserError("the period ends before it begins.")
    totals: dict[tuple[str, ...], Hours] = {}
    for client in clients:
        with client:
            start: float | None = since or 0.0
            while start is not None:
                page = client.ask(
                    QueryUsage(start, until, period_hours=int(any(name in _PERIODS for name in by)))
                )
                for each in page.usage:
                    key = tuple(_value(name, each, client.schedd_name) for name in by)
                    cores, gpus, memory = totals.get(key, Hours())
                    totals[key] = Hours(
                        cores + each.core_s / _HOUR_S,
                        gpus + each.gpu_s / _HOUR_S,
                        memory + each.memory_mb_s / _MB_PER_GB / _HOUR_S,
                    )
                start = page.next
    return dict(sorted(totals.items()))


def _value(name: str, usage: Usage, host: str) -> str:
    if name in _PERIODS:
        return time.strftime(_PERIODS[name], time.localtime(usage.start))
    # A user's jobs from several submit hosts differ only in the domain.
    user = usage.user.rpartition("@")[0] or usage.user
    return {"user": user, "project": usage.project, "group": usage.group, "host": host}[name]
