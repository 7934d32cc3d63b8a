"""Which jobs a request means."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from pybatchd.common.classad import ClassAd, Expr, ParseError, holds, parse_line_form
from pybatchd.common.classad.allowance import Allowance
from pybatchd.common.errors import UserError
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.wire.messages.queue import Selection
from pybatchd.daemons.schedd.job import Cluster, Job
from pybatchd.daemons.schedd.queue import Queue
from pybatchd.daemons.schedd.rights import Caller

_SELECTION_STEPS = 20_000_000


class Selector:
    def __init__(self, selection: Selection, caller: Caller, now: float) -> None:
        self._caller = caller
        self._now = now
        self._owners = set(selection.owners)
        self._ids = set(map(_parse_id, selection.ids))
        self._procs: dict[int, list[int]] = {}
        for cluster, proc in self._ids:
            self._procs.setdefault(cluster, []).extend(() if proc is None else (proc,))
        self._constraint = _parse_constraint(selection.constraint) if selection.constraint.strip() else None

    @property
    def only_ids(self) -> list[tuple[int, int | None]]:
        """The ids outside of which nothing is selected, if there are such."""
        return [] if self._owners else list(self._ids)

    def takes(self, ad: ClassAd) -> bool:
        if (self._ids or self._owners) and not self._is_named(ad):
            return False
        return self._constraint is None or holds(self._constraint, ad, now=self._now)

    def clusters(self, queue: Queue, first: int = 0) -> Iterator[Cluster]:
        """In order of id, among them all that have selected jobs."""
        named = self._procs.keys() & queue.clusters.keys() if self.only_ids else queue.clusters
        ids = sorted(named)
        return (queue.clusters[each] for each in ids[bisect_left(ids, first) :])

    def names_all_of(self, cluster: Cluster) -> bool:
        if not (self._ids or self._owners) or (cluster.id, None) in self._ids:
            return True
        return cluster.ad.get("Owner") in self._owners or cluster.ad.get("User") in self._owners

    def takes_all_of(self, cluster: Cluster) -> bool:
        return self._constraint is None and self.names_all_of(cluster)

    def candidates(self, cluster: Cluster, first: int = 0) -> Iterator[Job]:
        """The jobs that are named, from proc `first` on."""
        procs = sorted(cluster.jobs if self.names_all_of(cluster) else self._procs.get(cluster.id, ()))
        return (cluster.jobs[proc] for proc in procs[bisect_left(procs, first) :] if proc in cluster.jobs)

    def select(self, queue: Queue) -> list[Job]:
        """The jobs to act on. Naming another's job is refused; a mere constraint passes it over."""
        selected = []
        with Allowance(_SELECTION_STEPS) as allowance:
            for job in (job for cluster in self.clusters(queue) for job in self.candidates(cluster)):
                if not self._caller.owns(job.ad):
                    if self._is_named(job.ad):
                        self._caller.must_own(job)
                elif self.takes(job.ad):
                    selected.append(job)
                if allowance.steps_left <= 0:
                    raise UserError(
                        "the constraint is too costly for this many jobs.", "Name the jobs by id."
                    )
        return selected

    def _is_named(self, ad: ClassAd) -> bool:
        cluster = ad.integer("ClusterId")
        has_id = (cluster, None) in self._ids or (cluster, ad.integer("ProcId")) in self._ids
        return has_id or ad.get("Owner") in self._owners or ad.get("User") in self._owners


def _parse_id(text: str) -> tuple[int, int | None]:
    parsed = parse_job_selector(text)
    if parsed is None:
        raise UserError(f'"{text[:80]}" is not a job id.', "Write a cluster, as in 12, or a job, as in 12.3.")
    return parsed


def _parse_constraint(text: str) -> Expr:
    try:
        return parse_line_form(text)
    except ParseError as error:
        raise UserError(f"the constraint does not parse: {error.problem}.") from None
