"""The values that a job got from its row of the queue statement, kept as a JSON object in `RowValues`."""

from __future__ import annotations

import json

from pybatchd.common.classad import ClassAd

_MAX_VALUE_CHARS = 1000
_quote = json.JSONEncoder(ensure_ascii=False).encode


def pack_row_values(values: dict[str, str]) -> str:
    pairs = [f"{_quote(name)}:{_quote(value[:_MAX_VALUE_CHARS])}" for name, value in values.items()]
    # A dollar sign is escaped, so that `$$()` in a value is not filled in when the job is matched.
    return "{" + ",".join(pairs).replace("$", "\\u0024") + "}"


def row_values_of(job: ClassAd) -> dict[str, str]:
    try:
        values = json.loads(job.string("RowValues", "{}"))
    except (ValueError, RecursionError):
        return {}
    return {name: str(value) for name, value in values.items()} if isinstance(values, dict) else {}
