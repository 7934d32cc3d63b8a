"""The queue summed up: a row for each cluster, named batch or DAG, and the totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.jobs.batches import BatchKey, by_batch, is_dag_manager, is_machinery
from pybatchd.jobs.line import id_of
from pybatchd.terminal.display import show_date
from pybatchd.terminal.tables import print_table

_TOTALS_ORDER = ("completed", "removed", "idle", "running", "held", "suspended")
_COLUMN_OF: dict[int, str] = {
    JobStatus.IDLE: "IDLE",
    JobStatus.SUSPENDED: "IDLE",
    JobStatus.RUNNING: "RUN",
    JobStatus.HELD: "HOLD",
}
_NOTE_PREFIXES: dict[int, str] = {JobStatus.IDLE: "idle: ", JobStatus.HELD: "held: "}


def needs_reason(ad: ClassAd) -> bool:
    return ad.get("JobStatus") in (JobStatus.IDLE, JobStatus.HELD) or bool(ad.get("DAG_Throttle"))


def owner_of(ad: ClassAd) -> str:
    # Scripts count the words of a row.
    return ad.string("Owner", "???").replace(" ", "_")


class Census:
    """Counts jobs. Machinery, such as a DAG's manager and scripts, stays out of the totals."""

    def __init__(self) -> None:
        self.statuses: Counter[int] = Counter()
        self.unfinished: Counter[int] = Counter()

    def counting(self, ads: Iterable[ClassAd]) -> Iterator[ClassAd]:
        for ad in ads:
            self.count(ad)
            yield ad

    def count(self, ad: ClassAd) -> None:
        status, jobs = ad.integer("JobStatus"), ad.integer("JobCount", 1)
        self.unfinished[ad.integer("ClusterId")] += jobs * (status != JobStatus.COMPLETED)
        if not is_machinery(ad):
            self.statuses[status] += jobs

    def __str__(self) -> str:
        counts = ", ".join(f"{self.statuses[JobStatus[name.upper()]]} {name}" for name in _TOTALS_ORDER)
        return f"{self.statuses.total()} jobs; {counts}"


class Batch:
    def __init__(self, name: str, first: ClassAd, *, is_dag: bool) -> None:
        self.is_dag = is_dag
        self.counts: Counter[str] = Counter()
        # The first job of each status that has a reason to show.
        self.samples: dict[int, str] = {}
        self._name = name
        self._first = first
        self._cluster_sizes: dict[int, int] = {}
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
            return
        if column:
            self.counts[column] += ad.integer("JobCount", 1)
        cluster = ad.integer("ClusterId")
        proc = ad.integer("ProcId")
        ids = [*self._id_range, (cluster, proc), (cluster, ad.integer("LastProcId", proc))]
        self._id_range = [min(ids), max(ids)]
        if not self.is_dag:
            self._cluster_sizes[cluster] = ad.integer("TotalSubmitProcs")

    def row(self, headings: list[str], unfinished: Mapping[int, int]) -> list[str]:
        counts = self.counts.copy()
        for cluster, size in self._cluster_sizes.items():
            counts["TOTAL"] += max(size, unfinished[cluster])
            counts["DONE"] += max(0, size - unfinished[cluster])
        start = [owner_of(self._first), self._name, show_date(self._first.number("QDate"))]
        return [*start, *(str(counts[heading.strip()] or "_") for heading in headings), self._ids()]

    def note(self, briefs: Mapping[str, str]) -> str:
        notes = (
            f"{_NOTE_PREFIXES.get(status, '')}{briefs[job]}"
            for status, job in sorted(self.samples.items(), reverse=True)
            if briefs.get(job)
        )
        return "; ".join(notes)

    def _ids(self) -> str:
        ids = self._id_range or [(self._first.integer("ClusterId"), self._first.integer("ProcId"))]
        (cluster, proc), (last_cluster, last_proc) = ids[0], ids[-1]
        if cluster != last_cluster:
            return f"{cluster}.{proc} ... {last_cluster}.{last_proc}"
        return f"{cluster}.{proc}" if proc == last_proc else f"{cluster}.{proc}-{last_proc}"


def gather_batches(ads: Iterable[ClassAd]) -> list[Batch]:
    batches: dict[BatchKey, Batch] = {}
    for key, ad in by_batch(ads):
        if key not in batches:
            batches[key] = Batch(_title(key, ad), ad, is_dag=is_dag_manager(ad))
        batches[key].add(ad)
    return list(batches.values())


def _title(key: BatchKey, first: ClassAd) -> str:
    kind = "DAG" if is_dag_manager(first) or first.integer("DAGManJobId") else "ID"
    return first.string("JobBatchName") or f"{kind}: {key[1] if isinstance(key, tuple) else key}"


def print_batches(
    batches: list[Batch], unfinished: Mapping[int, int], briefs: Mapping[str, str], cut_at: int | None
) -> None:
    counted = ["DONE", "RUN ", "IDLE"]
    if not batches or any(batch.counts["HOLD"] for batch in batches):
        counted.append("HOLD")
    if any(batch.is_dag for batch in batches):
        counted.append("FAILED")
    counted.append("TOTAL")
    rows = [["OWNER", "BATCH_NAME", "SUBMITTED", *counted, "JOB_IDS"]]
    rows += (batch.row(counted, unfinished) for batch in batches)
    print_table(
        rows, [-8, -11, 11, *[6] * len(counted), -1], cut_at, [batch.note(briefs) for batch in batches]
    )
