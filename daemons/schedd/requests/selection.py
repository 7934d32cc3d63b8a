"""Which jobs a request means."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, ParseError, holds, parse_line_form
from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.daemons.schedd.model import JobRange, JobTable, QueueEntry, Transaction
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.model.run_totals import ad_at
from pybatchd.daemons.schedd.requests.authorization import Caller

_SELECTION_STEPS = 20_000_000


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
        self._ids = set(map(parse_id, selection.ids))
        self._procs: dict[int, list[int]] = {cluster: [] for cluster, _ in self._ids}
        for cluster, proc in sorted(each for each in self._ids if each[1] is not None):
            self._procs[cluster].append(proc or 0)
        self._found = selection.found if isinstance(selection, ScannedSelection) else {}
        self._constraint = _parse_constraint(selection.constraint) if selection.constraint.strip() else None

    @property
    def only_ids(self) -> list[tuple[int, int | None]]:
        """The ids to which the selection is limited. It is empty if there is no such limit."""
        return [] if self._owners else list(self._ids)

    @property
    def names_read(self) -> frozenset[str]:
        return self._constraint.references if isinstance(self._constraint, Expr) else frozenset()

    def shows(self, ad: ClassAd) -> bool:
        """Whether a query selects the job, judged by what the caller may see of it."""
        if (self._ids or self._owners) and not self._is_named(ad):
            return False
        return self._constraint is None or self.fits(self._caller.view(ad))

    def fits(self, ad: ClassAd) -> bool:
        return self._constraint is None or holds(self._constraint, ad, now=self.now)

    def clusters(self, table: JobTable, first: int = 0) -> Iterator[Cluster]:
        """Yield, in order of id, the clusters that may have selected jobs."""
        ids = sorted(self._procs.keys() & table.clusters.keys() if self.only_ids else table.clusters)
        return (table.clusters[each] for each in ids[bisect_left(ids, first) :])

    def names_all_of(self, cluster: Cluster) -> bool:
        if not (self._ids or self._owners) or (cluster.id, None) in self._ids:
            return True
        return cluster.ad.get("Owner") in self._owners or cluster.ad.get("User") in self._owners

    def takes_all_of(self, cluster: Cluster) -> bool:
        return self._constraint is None and self.names_all_of(cluster)

    def candidates(self, cluster: Cluster, first: int = 0) -> Iterator[tuple[range, QueueEntry]]:
        """Yield the named procs from `first` on, in order, each with the job or range that has them."""
        if not self.names_all_of(cluster):
            named = (proc for proc in self._procs.get(cluster.id, ()) if proc >= first)
            return ((range(proc, proc + 1), job) for proc in named if (job := cluster.find(proc)))
        procs = sorted(cluster.jobs)
        jobs = ((range(proc, proc + 1), cluster.jobs[proc]) for proc in procs[bisect_left(procs, first) :])
        if not cluster.ranges:
            return jobs
        ranges: list[tuple[range, QueueEntry]] = [
            (range(max(each.id.proc, first), each.stop), each) for each in cluster.ranges if each.stop > first
        ]
        return heapq.merge(jobs, ranges, key=lambda each: each[0].start)

    def ranges_to_scan(self, table: JobTable) -> Iterator[JobRange]:
        """Yield the ranges whose jobs the constraint tells apart. `select` needs them scanned first."""
        for cluster in self.clusters(table):
            if cluster.ranges and self.names_all_of(cluster) and self._caller.owns(cluster.ad):
                yield from (
                    job_range for job_range in cluster.ranges if job_range.differs_in(self.names_read)
                )

    def select(self, table: JobTable, transaction: Transaction) -> list[QueueEntry]:
        """Return the jobs to act on. A range is split so that only its selected part is returned.

        Naming another user's job is refused, but a constraint just passes over it.
        """
        selected: list[QueueEntry] = []
        with EvalBudget(_SELECTION_STEPS) as allowance:
            for cluster in self.clusters(table):
                for procs, job in list(self.candidates(cluster)):
                    if not self._caller.owns(job.ad):
                        if self._ids or self._owners:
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
        cluster = ad.integer("ClusterId")
        has_id = (cluster, None) in self._ids or (cluster, ad.integer("ProcId")) in self._ids
        return has_id or ad.get("Owner") in self._owners or ad.get("User") in self._owners


def parse_id(text: str) -> tuple[int, int | None]:
    parsed = parse_job_selector(text)
    if parsed is None:
        raise UserError(f'"{text[:80]}" is not a job id.', "Write a cluster, as in 12, or a job, as in 12.3.")
    return parsed


def _parse_constraint(text: str) -> Expr:
    try:
        return parse_line_form(text)
    except ParseError as error:
        raise UserError(f"the constraint does not parse: {error.problem}.") from None
