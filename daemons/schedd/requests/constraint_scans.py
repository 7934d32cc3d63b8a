"""Actions and edits that wait while their constraint is tried on each job of a range, in slices."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import ActOnJobs, EditJobs
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import JobRange, JobTable, StepContext
from pybatchd.daemons.schedd.requests.authorization import Caller, refusal_for
from pybatchd.daemons.schedd.requests.selection import ScannedSelection, Selector

_SLICE_COST = 20_000
_COST_OF_A_TRY = 2
# This many separate matches are allowed, since each becomes a range of its own.
_MAX_RANGES = 50_000

Request = ActOnJobs | EditJobs


@attrs.define
class ConstraintScans:
    """Finds the procs that a constraint selects in ranges whose jobs it can tell apart."""

    _context: StepContext
    _table: JobTable
    _under_way: dict[Peer, tuple[Request, Iterator[int]]] = attrs.Factory(dict)

    def begin(self, peer: Peer, caller: Caller, request: Request) -> bool:
        """Begin a scan if the request needs one, and return whether it does."""
        selection = request.selection
        if isinstance(selection, ScannedSelection) or not selection.constraint:
            return False
        selector = Selector(selection, caller, self._context.now.wall)
        procs = list(selector.ranges_to_scan(self._table))
        if procs:
            scanned = ScannedSelection(selection)
            steps = self._scan(selector, caller, procs, scanned.found)
            self._under_way[peer] = request.replace(selection=scanned), steps
        return bool(procs)

    def disconnected(self, peer: Peer) -> None:
        self._under_way.pop(peer, None)

    def advance(self) -> list[tuple[Peer, Request]]:
        """Give each scan a slice, and return the requests whose scans are complete."""
        ready = []
        for peer, (request, steps) in list(self._under_way.items()):
            try:
                if self._has_more(steps):
                    self._context.wake_by(self._context.now.steady)
                    continue
                ready.append((peer, request))
            except UserError as error:
                self._context.send(peer, refusal_for(error))
            del self._under_way[peer]
        return ready

    def _has_more(self, steps: Iterator[int]) -> bool:
        cost = 0
        return any((cost := cost + step) >= _SLICE_COST for step in steps)

    def _scan(
        self,
        selector: Selector,
        caller: Caller,
        procs: list[tuple[int, range]],
        found: dict[int, list[range]],
    ) -> Iterator[int]:
        """Fill `found`, and yield the cost of each part. Jobs that are made meanwhile need no scan."""
        for cluster, left in procs:
            while left:
                job_range, cost, tried = self._table.find(JobId(cluster, left.start)), _COST_OF_A_TRY, 1
                if isinstance(job_range, JobRange):
                    some = range(left.start, min(left.stop, job_range.stop))
                    with self._context.eval_budget_of(caller.user):
                        cost, tried = _try_some(selector, job_range, some, found.setdefault(cluster, []))
                left = left[tried:]
                yield cost


def _try_some(selector: Selector, job_range: JobRange, procs: range, found: list[range]) -> tuple[int, int]:
    """Try the constraint on the first procs. Return the cost, and how many were tried."""
    is_proc_enough = job_range.differs_in(selector.names_read) <= {"procid"}
    ad, cost = job_range.outline(procs.start), 0
    for tried, proc in enumerate(procs, start=1):
        if is_proc_enough:
            ad["ProcId"] = proc
        else:
            ad = job_range.make(proc)[0].ad
            cost += job_range.factory.last_cost
        if selector.fits(ad):
            _extend(found, proc)
        cost += _COST_OF_A_TRY
        if cost >= _SLICE_COST:
            return cost, tried
    return cost, len(procs)


def _extend(ranges: list[range], proc: int) -> None:
    if ranges and ranges[-1].stop == proc:
        ranges[-1] = range(ranges[-1].start, proc + 1)
    elif len(ranges) < _MAX_RANGES:
        ranges.append(range(proc, proc + 1))
    else:
        raise UserError(
            f"the constraint picks more than {_MAX_RANGES:,} separate ranges of jobs in one large cluster.",
            "Take it in parts, as by adding `&& ProcId < 100000`. Nothing was changed.",
        )
