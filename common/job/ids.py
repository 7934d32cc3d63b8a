"""Job ids: `12.3` is proc 3 of cluster 12, `12.3-7` its procs 3 to 7, and `12` the whole cluster."""

from typing import NamedTuple

from pybatchd.common.base.errors import UserError

# At most this many jobs of one submit may be sent without a template, since the schedd adds them in one step.
MAX_EXPANDED_JOBS = 200_000
_MOST_DIGITS = 18
_MOST_CLUSTERS_IN_A_RANGE = 10_000
ID_FORMS = "Write a cluster, as in 12, a job, as in 12.3, or a range, as in 12.10-20 or 12-15."


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"


class JobSpan(NamedTuple):
    """A whole cluster, or some consecutive jobs of it."""

    cluster: int
    # None stands for all of the cluster's jobs.
    procs: range | None = None

    def __str__(self) -> str:
        if self.procs is None:
            return str(self.cluster)
        return f"{self.cluster}.{self.procs[0]}" + ("" if self.is_one_job else f"-{self.procs[-1]}")

    @property
    def is_one_job(self) -> bool:
        return self.procs is not None and self.procs.stop == self.procs.start + 1

    @property
    def first(self) -> JobId:
        return JobId(self.cluster, self.procs.start if self.procs else 0)

    def covers(self, job: JobId) -> bool:
        return job.cluster == self.cluster and (self.procs is None or job.proc in self.procs)


def parse_job_spans(text: str) -> list[JobSpan]:
    """Read an id, or a range such as `12.10-20`, `12.10-12.20` or `12-15`. Other text gives an empty list.

    Raises UserError for a range that runs backwards or names too many clusters.
    """
    start, dash, end = text.partition("-")
    first, last = parse_job_selector(start), parse_job_selector(end if dash else start)
    if first is None or last is None:
        return []
    (cluster, proc), (last_number, last_proc) = first, last
    if last_proc is not None and (proc is None or last_number != cluster):
        raise UserError(f"the range {text} does not lie within one cluster.", ID_FORMS)
    low, high = cluster if proc is None else proc, last_number if last_proc is None else last_proc
    if high < low:
        raise UserError(f"the range {text} ends before it begins.", "Put the lower number first.")
    if proc is not None:
        return [JobSpan(cluster, range(low, high + 1))]
    if high - low >= _MOST_CLUSTERS_IN_A_RANGE:
        raise UserError(
            f"the range {text} has more than {_MOST_CLUSTERS_IN_A_RANGE:,} clusters.",
            f"Use -constraint 'ClusterId >= {low} && ClusterId <= {high}'.",
        )
    return list(map(JobSpan, range(low, high + 1)))


def require_job_spans(text: str) -> list[JobSpan]:
    if spans := parse_job_spans(text):
        return spans
    raise UserError(f'"{text[:80]}" is not a job id.', ID_FORMS)


def parse_job_selector(text: str) -> tuple[int, int | None] | None:
    """Return the cluster and the proc, if there is one. Text that is not a job id gives None."""
    cluster, _, proc = text.partition(".")
    if not _is_number(cluster) or (proc and not _is_number(proc)):
        return None
    return int(cluster), int(proc) if proc else None


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS
