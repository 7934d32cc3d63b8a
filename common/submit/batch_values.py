"""The values of the keywords that act on a cluster as a whole: `after`, `after_any` and `max_running`."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.submit import values

_NONE = "none"


def awaited_clusters(value: str) -> str:
    """Return cluster ids, joined by commas. `12.0` stays as it is, and is right for a cluster of one job."""
    text = values.unquoted(value)
    ids = []
    for word in [] if text.lower() == _NONE else text.replace(",", " ").split():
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
