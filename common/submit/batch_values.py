"""The values of the keywords that act on a cluster as a whole: `after`, `after_any` and `max_running`."""

from __future__ import annotations

import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.submit import values

_NONE = "none"
_WHOLE_CLUSTER = re.compile(r"\b(\d{1,18})\.0 - \1\.\d+")


def awaited_clusters(value: str) -> str:
    """Return cluster ids, joined by commas. `12.0` stays as it is, and is right for a cluster of one job."""
    ids: list[str] = []
    # `pysubmit -terse` prints a cluster as "12.0 - 12.9".
    text = _WHOLE_CLUSTER.sub(r"\1", values.unquoted(value))
    for word in [] if text.lower() == _NONE else text.replace(",", " ").replace('"', " ").split():
        spans = parse_job_spans(word)
        if not spans or spans[0].procs not in (None, range(1)):
            raise UserError(
                f'"{word[:80]}" is not the id of a cluster or a DAG.', "Write ids such as 12, 12,14 or 12-15."
            )
        ids += map(str, spans)
    return ",".join(dict.fromkeys(ids))


def running_cap(value: str, least: int = 1) -> int:
    """Return the cap, or -1 for `none`."""
    if values.unquoted(value).lower() == _NONE:
        return -1
    if (cap := values.integer(value)) < least:
        raise UserError(f"This must be {least} or more.", f"For no cap, write {_NONE}.")
    return cap
