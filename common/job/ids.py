"""Job ids: `12.3` is proc 3 of cluster 12, and `12` the whole cluster."""

from __future__ import annotations

from typing import NamedTuple

# At most this many jobs of one submit may be sent without a template, since the schedd adds them in one step.
MAX_EXPANDED_JOBS = 200_000
_MOST_DIGITS = 18


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"


def parse_job_selector(text: str) -> tuple[int, int | None] | None:
    """Return the cluster and the proc, if there is one. Text that is not a job id gives None."""
    cluster, _, proc = text.partition(".")
    if not _is_number(cluster) or (proc and not _is_number(proc)):
        return None
    return int(cluster), int(proc) if proc else None


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS
