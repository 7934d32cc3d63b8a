"""pyq's default table: a row for each cluster, named batch or DAG, and the totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import JobState, is_counted, is_dag_manager
from pybatchd.jobs.schedd_client import id_of
from pybatchd.terminal.display import show_date
from pybatchd.terminal.tables import print_table

_TOTALS_ORDER = ("completed", "removed", "idle", "running", "held", "suspended")
_COLUMN_OF: dict[int, str] = {
    JobStatus.IDLE: "IDLE",
    JobStatus.SUSPENDED: "SUSP",
    JobStatus.RUNNING: "RUN",
    JobStatus.HELD: "HOLD",
}
_ENDED_COLUMNS = {JobState.SUCCEEDED: "DONE", JobState.FAILED: "FAILED", JobState.REMOVED: "REMOVED"}
_JOINED_BY = ("JobBatchName", "JobBatchId")
_NOTE_PREFIXES: dict[int, str] = {JobStatus.IDLE: "idle: ", JobStatus.HELD: "held: "}


def needs_reason(ad: ClassAd) -> bool:
    is_waiting = ad.get("JobStatus") in (JobStatus.IDLE, JobStatus.HELD, JobStatus.SUSPENDED)
    return is_waiting or bool(ad.get("DAG_Throttle") or ad.get("JobDisconnectedDate"))


def owner_of(ad: ClassAd) -> str:
    # Scripts split a row at spaces.
    return ad.string("Owner", "???").replace(" ", "_")


class JobTotals:
    """Counts jobs. Those that only manage others, such as a DAG's manager, stay out of the totals."""

    def __init__(self) -> None:
        self.statuses: Counter[int] = Counter()
        # How many of the completed jobs have failed.
        self.failed = 0

    def counting(self, ads: Iterable[ClassAd]) -> Iterator[ClassAd]:
        for ad in ads:
            self.count(ad)
            yield ad

    def count(self, ad: ClassAd) -> None:
        if is_counted(ad):
            self.statuses[ad.integer("JobStatus")] += ad.integer("JobCount", 1)

    def __str__(self) -> str:
        counts = ", ".join(f"{self.statuses[JobStatus[name.upper()]]} {name}" for name in _TOTALS_ORDER)
        # The failures come last, so that programs that parse HTCondor's line still can.
        failures = f"; {self.failed} of the completed failed" if self.failed else ""
        return f"{self.statuses.total()} jobs; {counts}{failures}"


class Batch:
    """One row of the table."""

    def __init__(self, batch: int, first: ClassAd) -> None:
        self.id = batch
        self.is_dag = is_dag_manager(first)
        self.counts: Counter[str] = Counter()
        # The first job of each status that has a reason to show.
        self.samples: dict[int, str] = {}
        self._is_frozen = False
        self._first = first
        # This stays empty for a DAG, whose progress is counted in nodes.
        self.clusters: set[int] = set()
        self._id_range: list[tuple[int, int]] = []

    def add(self, ad: ClassAd) -> None:
        column = _COLUMN_OF.get(ad.integer("JobStatus"))
        if needs_reason(ad):
            self.samples.setdefault(ad.integer("JobStatus"), id_of(ad))
        if is_dag_manager(ad):
            self.counts["DONE"] += ad.integer("DAG_NodesDone")
            self.counts["FAILED"] += ad.integer("DAG_NodesFailed")
            self.counts["TOTAL"] += ad.integer("DAG_NodesTotal")
            self.counts["HOLD"] += column == "HOLD"
            self._is_frozen = self._is_frozen or column == "SUSP"
            return
        if column:
            self.counts[column] += ad.integer("JobCount", 1)
        cluster = ad.integer("ClusterId")
        proc = ad.integer("ProcId")
        ids = [*self._id_range, (cluster, proc), (cluster, ad.integer("LastProcId", proc))]
        self._id_range = [min(ids), max(ids)]
        if not self.is_dag:
            self.clusters.add(cluster)

    @property
    def is_whole_cluster(self) -> bool:
        """Whether it lists every job of a batch that nothing has joined, so that none has ended."""
        is_alone = self.clusters == {self.id} and not any(name in self._first for name in _JOINED_BY)
        return is_alone and self.counts.total() == self._first.integer("TotalSubmitProcs")

    def add_ended(self, states: Mapping[str, int]) -> None:
        """Add the ended jobs and the size of a batch or cluster, from its stored record."""
        self.counts.update({column: states.get(state, 0) for state, column in _ENDED_COLUMNS.items()})
        self.counts["TOTAL"] += sum(states.values())

    def take_jobs_from(self, other: Batch) -> None:
        """Count only our queued jobs, since our cluster's other jobs have another name and row."""
        self.counts["TOTAL"] = self.counts.total()
        other.counts["TOTAL"] -= self.counts["TOTAL"]

    def row(self, headings: list[str]) -> list[str]:
        start = [owner_of(self._first), self._title(), show_date(self._first.number("QDate"))]
        return [*start, *(str(self.counts[heading.strip()] or "_") for heading in headings), self._ids()]

    def note(self, briefs: Mapping[str, str]) -> str:
        notes = (
            f"{_NOTE_PREFIXES.get(status, '')}{briefs[job]}"
            for status, job in sorted(self.samples.items(), reverse=True)
            if briefs.get(job) and not (self._is_frozen and status == JobStatus.SUSPENDED)
        )
        return "; ".join([*["its manager is suspended"] * self._is_frozen, *notes])

    def _title(self) -> str:
        kind = "DAG" if self.is_dag or self._first.integer("DAGManJobId") else "ID"
        return self._first.string("JobBatchName") or f"{kind}: {self._first.string('JobBatchId') or self.id}"

    def _ids(self) -> str:
        ids = self._id_range or [(self._first.integer("ClusterId"), self._first.integer("ProcId"))]
        (cluster, proc), (last_cluster, last_proc) = ids[0], ids[-1]
        if cluster != last_cluster:
            return f"{cluster}.{proc} ... {last_cluster}.{last_proc}"
        return f"{cluster}.{proc}" if proc == last_proc else f"{cluster}.{proc}-{last_proc}"


def gather_batches(ads: Iterable[ClassAd]) -> list[Batch]:
    """The ads must be in order of id, so that a DAG's manager precedes its jobs."""
    rows: dict[tuple[int, str | None], Batch] = {}
    for ad in ads:
        batch = ad.integer("BatchNumber", ad.integer("ClusterId"))
        is_one_row = is_dag_manager(ad) or (batch, None) in rows or "JobBatchId" in ad
        key = batch, None if is_one_row else ad.string("JobBatchName")
        if key not in rows:
            rows[key] = Batch(batch, ad)
        rows[key].add(ad)
    return list(rows.values())


def print_batches(batches: list[Batch], briefs: Mapping[str, str], cut_at: int | None) -> None:
    counted = ["DONE", "RUN ", "IDLE"]
    if not batches or any(batch.counts["HOLD"] for batch in batches):
        counted.append("HOLD")
    if any(batch.counts["SUSP"] for batch in batches):
        counted.append("SUSP")
    if any(batch.is_dag or batch.counts["FAILED"] for batch in batches):
        counted.append("FAILED")
    if any(batch.counts["REMOVED"] for batch in batches):
        counted.append("REMOVED")
    counted.append("TOTAL")
    rows = [["OWNER", "BATCH_NAME", "SUBMITTED", *counted, "JOB_IDS"]]
    rows += (batch.row(counted) for batch in batches)
    print_table(
        rows, [-8, -11, 11, *[6] * len(counted), -1], cut_at, [batch.note(briefs) for batch in batches]
    )
