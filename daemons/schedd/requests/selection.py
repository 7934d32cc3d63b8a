"""Which jobs a request means."""

from __future__ import annotations

import heapq
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, ParseError, holds, parse_line_form
from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.job.ids import JobSpan, require_job_spans
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.daemons.schedd.model import JobRange, JobTable, QueueEntry, Transaction
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.model.run_totals import ad_at
from pybatchd.daemons.schedd.requests.authorization import Caller

_SELECTION_STEPS = 20_000_000
# History looks up this many jobs of a cluster one by one. For more, it reads the whole cluster.
_MOST_LOOK_UPS = 20_000


class ScannedSelection(Selection):
    """A selection with the result of its constraint scan: the matching procs, by cluster."""

    def __init__(self, selection: Selection) -> None:
        vars(self).update(vars(selection))
        self.found: dict[int, list[range]] = {}


class Selector:
    """Matches jobs against a request's ids, owners and constraint."""

    def __init__(self, selection: Selection, caller: Caller, now: float) -> None:
        self._caller = caller
        self.now = now
        self._owners = set(selection.owners)
        self._procs = procs_by_cluster(map(parse_id, selection.ids))
        self._found = selection.found if isinstance(selection, ScannedSelection) else {}
        self._constraint = _parse_constraint(selection.constraint) if selection.constraint.strip() else None

    @property
    def only_ids(self) -> list[tuple[int, int | None]]:
        """Jobs and clusters that include all of the selection. It is empty if there is no such limit."""
        ids: list[tuple[int, int | None]] = []
        for cluster, parts in () if self._owners else self._procs.items():
            if parts is None or sum(map(len, parts)) > _MOST_LOOK_UPS:
                ids.append((cluster, None))
            else:
                ids += ((cluster, proc) for part in parts for proc in part)
        return ids

    @property
    def has_ids(self) -> bool:
        return bool(self._procs)

    @property
    def named_clusters(self) -> dict[int, bool]:
        """The clusters that the ids name, and whether each is named whole."""
        return {cluster: parts is None for cluster, parts in self._procs.items()}

    @property
    def names_read(self) -> frozenset[str]:
        return self._constraint.references if isinstance(self._constraint, Expr) else frozenset()

    def shows(self, ad: ClassAd, *, is_named: bool = False) -> bool:
        """Whether a query selects the job, judged by what the caller may see of it."""
        if (self._procs or self._owners) and not (is_named or self._is_named(ad)):
            return False
        return self._constraint is None or self.fits(self._caller.view(ad))

    def fits(self, ad: ClassAd) -> bool:
        return self._constraint is None or holds(self._constraint, ad, now=self.now)

    def clusters(self, table: JobTable, first: int = 0) -> Iterator[Cluster]:
        """Yield, in order of id, the clusters that may have selected jobs."""
        is_limited = self._procs and not self._owners
        ids = sorted(self._procs.keys() & table.clusters.keys() if is_limited else table.clusters)
        return (table.clusters[each] for each in ids[bisect_left(ids, first) :])

    def names_all_of(self, cluster: Cluster) -> bool:
        if not (self._procs or self._owners) or self._procs.get(cluster.id, []) is None:
            return True
        return cluster.ad.get("Owner") in self._owners or cluster.ad.get("User") in self._owners

    def takes_all_of(self, cluster: Cluster) -> bool:
        return self._constraint is None and self.names_all_of(cluster)

    def candidates(self, cluster: Cluster, first: int = 0) -> Iterator[tuple[range, QueueEntry]]:
        """Yield the named procs from `first` on, in order, each with the job or range that has them."""
        if not self.names_all_of(cluster):
            parts = (range(max(each.start, first), each.stop) for each in self._procs.get(cluster.id) or ())
            return (each for part in parts if part for each in entries_within(cluster, part))
        return entries_within(cluster, range(first, sys.maxsize))

    def ranges_to_scan(self, table: JobTable) -> Iterator[tuple[int, range]]:
        """Yield, by cluster, the named procs that the constraint tells apart. `select` needs them scanned."""
        for cluster in self.clusters(table):
            if cluster.ranges and self._caller.owns(cluster.ad):
                for procs, job in self.candidates(cluster):
                    if isinstance(job, JobRange) and len(procs) > 1 and job.differs_in(self.names_read):
                        yield cluster.id, procs

    def select(self, table: JobTable, transaction: Transaction) -> list[QueueEntry]:
        """Return the jobs to act on. A range is split so that only its selected part is returned.

        Naming another user's job is refused, but a constraint just passes over it.
        """
        selected: list[QueueEntry] = []
        with EvalBudget(_SELECTION_STEPS) as allowance:
            for cluster in self.clusters(table):
                for procs, job in list(self.candidates(cluster)):
                    if not self._caller.owns(job.ad):
                        if self._procs or self._owners:
                            self._caller.must_own(job)
                    elif isinstance(job, JobRange):
                        for part in self._fitting(job, procs):
                            selected += transaction.isolate(cluster.id, part)
                    elif self.fits(ad_at(job, self.now)):
                        selected.append(job)
                    if allowance.steps_left <= 0:
                        raise UserError(
                            "the constraint is too costly for this many jobs.", "Name the jobs by id."
                        )
        return selected

    def _fitting(self, job_range: JobRange, procs: range) -> list[range]:
        if not job_range.differs_in(self.names_read):
            return [procs] if self.fits(job_range.ad) else []
        if len(procs) == 1:
            return [procs] if self.fits(job_range.make(procs.start)[0].ad) else []
        found = self._found.get(job_range.id.cluster, [])
        first = bisect_left(found, procs.start + 1, key=lambda each: each.stop)
        last = bisect_left(found, procs.stop, key=lambda each: each.start)
        return [range(max(each.start, procs.start), min(each.stop, procs.stop)) for each in found[first:last]]

    def _is_named(self, ad: ClassAd) -> bool:
        parts = self._procs.get(ad.integer("ClusterId"), [])
        has_id = parts is None or _contains(parts, ad.integer("ProcId"))
        return has_id or ad.get("Owner") in self._owners or ad.get("User") in self._owners


def parse_id(text: str) -> JobSpan:
    span, *others = require_job_spans(text)
    if others:
        raise UserError(f"{text} is a range of clusters, which a request must list one by one.")
    return span


def procs_by_cluster(spans: Iterable[JobSpan]) -> dict[int, list[range] | None]:
    """Return each named cluster's procs as sorted ranges with gaps between, or None for all of them."""
    merged: dict[int, list[range] | None] = {}
    for cluster, procs in sorted(spans, key=lambda span: span.procs.start if span.procs else -1):
        parts = merged.setdefault(cluster, None if procs is None else [])
        if parts and procs and procs.start <= parts[-1].stop:
            parts[-1] = range(parts[-1].start, max(parts[-1].stop, procs.stop))
        elif parts is not None and procs:
            parts.append(procs)
    return merged


def entries_within(cluster: Cluster, procs: range) -> Iterator[tuple[range, QueueEntry]]:
    """Yield in order the queued procs among these, each with the job or range that has them."""
    made: Iterable[int] = procs
    if len(procs) >= len(cluster.jobs):
        ordered = sorted(cluster.jobs)
        made = ordered[bisect_left(ordered, procs.start) : bisect_left(ordered, procs.stop)]
    jobs = ((range(proc, proc + 1), cluster.jobs[proc]) for proc in made if proc in cluster.jobs)
    if not cluster.ranges:
        return jobs
    nearby = cluster.ranges[cluster.range_index(procs.start) : cluster.range_index(procs.stop) + 1]
    ranges: list[tuple[range, QueueEntry]] = [
        (range(max(each.id.proc, procs.start), min(each.stop, procs.stop)), each)
        for each in nearby
        if each.id.proc < procs.stop
    ]
    return heapq.merge(jobs, ranges, key=lambda each: each[0].start)


def _contains(parts: list[range], proc: int) -> bool:
    index = bisect_right(parts, proc, key=lambda part: part.stop)
    return index < len(parts) and proc in parts[index]


def _parse_constraint(text: str) -> Expr:
    try:
        return parse_line_form(text)
    except ParseError as error:
        raise UserError(f"the constraint does not parse: {error.problem}.") from None
