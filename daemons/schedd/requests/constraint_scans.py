"""Orders and edits that wait while their constraint is tried on each job of a span, a slice at a time."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import ActOnJobs, EditJobs
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.requests.authorization import Caller
from pybatchd.daemons.schedd.requests.selection import Searched, Selector

_SLICE_COST = 20_000
_COST_OF_A_TRY = 2
# Each becomes a span of its own.
_MOST_RANGES = 50_000

Request = ActOnJobs | EditJobs


class Searches:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._under_way: dict[Peer, tuple[Request, Iterator[int]]] = {}

    def begin(self, peer: Peer, caller: Caller, request: Request) -> bool:
        """False if the request can be served as it is."""
        selection = request.selection
        if isinstance(selection, Searched) or not selection.constraint:
            return False
        selector = Selector(selection, caller, self._queue.now.wall)
        procs = [
            (span.id.cluster, range(span.id.proc, span.stop))
            for span in selector.spans_to_search(self._queue)
        ]
        if procs:
            searched = Searched(selection.ids, selection.owners, selection.constraint)
            steps = self._search(selector, caller, procs, searched.found)
            self._under_way[peer] = request.replace(selection=searched), steps
        return bool(procs)

    def disconnected(self, peer: Peer) -> None:
        self._under_way.pop(peer, None)

    def advance(self) -> list[tuple[Peer, Request]]:
        """Give each a slice. Returns the requests that can now be served."""
        ready = []
        for peer, (request, steps) in list(self._under_way.items()):
            try:
                if self._has_more(steps):
                    self._queue.wake_by(self._queue.now.steady)
                    continue
                ready.append((peer, request))
            except UserError as error:
                self._queue.send(peer, Refusal(error.problem, error.remedy))
            del self._under_way[peer]
        return ready

    def _has_more(self, steps: Iterator[int]) -> bool:
        cost = 0
        return any((cost := cost + step) >= _SLICE_COST for step in steps)

    def _search(
        self,
        selector: Selector,
        caller: Caller,
        procs: list[tuple[int, range]],
        found: dict[int, list[range]],
    ) -> Iterator[int]:
        """Yields the work of each part. Jobs that are made meanwhile are left to the request itself."""
        for cluster, left in procs:
            while left:
                span, cost, tried = self._queue.find(JobId(cluster, left.start)), _COST_OF_A_TRY, 1
                if isinstance(span, JobRange):
                    some = range(left.start, min(left.stop, span.stop))
                    with self._queue.allowance_of(caller.user):
                        cost, tried = _try_some(selector, span, some, found.setdefault(cluster, []))
                left = left[tried:]
                yield cost


def _try_some(selector: Selector, span: JobRange, procs: range, found: list[range]) -> tuple[int, int]:
    """The work done, and on how many of the procs."""
    is_proc_enough = span.differs_in(selector.names_read) <= {"procid"}
    ad, cost = span.outline(procs.start), 0
    for tried, proc in enumerate(procs, start=1):
        if is_proc_enough:
            ad["ProcId"] = proc
        else:
            ad = span.make(proc)[0].ad
            cost += span.factory.last_cost
        if selector.fits(ad):
            _extend(found, proc)
        cost += _COST_OF_A_TRY
        if cost >= _SLICE_COST:
            return cost, tried
    return cost, len(procs)


def _extend(ranges: list[range], proc: int) -> None:
    if ranges and ranges[-1].stop == proc:
        ranges[-1] = range(ranges[-1].start, proc + 1)
    elif len(ranges) < _MOST_RANGES:
        ranges.append(range(proc, proc + 1))
    else:
        raise UserError(
            f"the constraint picks more than {_MOST_RANGES:,} separate runs of jobs from one large cluster.",
            "Take it in parts, as by adding `&& ProcId < 100000`. Nothing was changed.",
        )
