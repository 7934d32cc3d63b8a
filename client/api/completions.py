"""Finds out which of many jobs have ended, at a cost that grows only with the number that do."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice

from pybatchd.api.jobs import Job, Jobs, attribute_names, job_from, projection_for, sizes_of
from pybatchd.api.waiting import Deadline, not_found
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.job.outcome import final_status
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import MAX_WAIT_S, ScheddClient, in_parts

# Jobs start roughly in order, so the schedd is asked to wait for only this many of the first.
_AWAITED = 200
# The others are swept now and then. The pause after a sweep is this many times as long as the sweep.
_PAUSE_PER_SWEEP = 30
_LEAST_PAUSE_S = 0.1


class Completions:
    """Says which request to send next, and turns each answer into the jobs that have ended."""

    def __init__(
        self,
        client: ScheddClient,
        attributes: Sequence[str],
        is_final: Callable[[ClassAd], bool],
        past_holds: bool = False,
    ) -> None:
        self._client = client
        self._projection = projection_for([*attributes, "EnteredCurrentStatus"])
        self._is_final = is_final
        self._past_holds = bool(past_holds)
        self._pending: OrderedDict[str, None] = OrderedDict()
        # Held jobs that are not final. A request for them would be answered at once, so only sweeps see them.
        self._held: set[str] = set()
        self._sweep_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._pending or self._held)

    def add(self, job_ids: Iterable[str]) -> None:
        self._pending.update(dict.fromkeys(job_ids))

    def request(self, timeout_s: float) -> AwaitJobs:
        if self._needs_sweeps:
            timeout_s = min(timeout_s, max(0.0, self._sweep_at - time.monotonic()))
        if not self._pending:
            return AwaitJobs(list(islice(self._held, 1)), timeout_s, True, past_holds=True)
        return AwaitJobs(list(islice(self._pending, _AWAITED)), timeout_s, True, self._past_holds)

    def ended(self, answer: JobsAwaited, *, must_sweep: bool = False) -> dict[str, ClassAd | None]:
        """Return the jobs that have ended, the earliest first. One that history has dropped has no ad."""
        began = time.monotonic()
        is_sweep = self._needs_sweeps and (must_sweep or began >= self._sweep_at)
        settled = answer.settled
        if is_sweep:
            asked = (
                AwaitJobs(ids, 0, past_holds=self._past_holds)
                for ids in in_parts([*self._pending, *self._held])
            )
            settled = [job for request in asked for job in self._client.ask(request).settled]
        ads = {
            str(job): ad
            for ids in in_parts(settled)
            for job, ad in self._client.find(ids, self._projection).items()
        }
        if is_sweep:
            now = time.monotonic()
            # The more jobs a sweep finds ended, the sooner the next one comes.
            idle_share = 1 - sum(map(self._is_final, ads.values())) / (len(self._pending) + len(self._held))
            self._sweep_at = now + max(_LEAST_PAUSE_S, (now - began) * idle_share * _PAUSE_PER_SWEEP)
            self.add(self._held.difference(settled))
            self._held.clear()
        for job in settled:
            self._pending.pop(job, None)
            self._held.discard(job)
        self._held.update(job for job, ad in ads.items() if not self._is_final(ad))
        # History comes from the newest job back, which decides among the jobs of one second.
        in_order = list(reversed(ads.items()))
        in_order.sort(key=lambda each: each[1].integer("EnteredCurrentStatus"))
        dropped: dict[str, ClassAd | None] = {job: None for job in settled if job not in ads}
        return dropped | {job: ad for job, ad in in_order if job not in self._held}

    @property
    def _needs_sweeps(self) -> bool:
        return len(self._pending) > _AWAITED or bool(self._held)


class AsCompleted:
    """The state of one `as_completed`, which the blocking client and the async client both drive."""

    def __init__(
        self,
        client: ScheddClient,
        jobs: Jobs,
        timeout_s: float | None,
        past_holds: bool,
        attributes: Iterable[str],
    ) -> None:
        self._deadline = Deadline(timeout_s)
        self._attributes = attribute_names(attributes)
        final = (JobStatus.COMPLETED, JobStatus.REMOVED, *([] if past_holds else [JobStatus.HELD]))
        self.pending = Completions(client, self._attributes, lambda ad: final_status(ad) in final, past_holds)
        self.sizes = sizes_of(jobs)
        size_of = cache(partial(_size_of, client))
        for name, size in self.sizes.items():
            (span,) = parse_job_spans(name)
            procs = span.procs or range(0)
            if not span.is_one_job:
                whole = range(size_of(str(span.cluster)) if size is None else size)
                procs = whole if span.procs is None else whole[procs.start : procs.stop] or procs[:1]
            self.pending.add(f"{span.cluster}.{proc}" for proc in procs)

    def request(self) -> AwaitJobs:
        return self.pending.request(min(self._deadline.left_s, MAX_WAIT_S))

    def result(self, answer: JobsAwaited) -> list[Job]:
        ended = self.pending.ended(answer, must_sweep=not self._deadline.left_s)
        if not ended:
            self._deadline.check()
        if missing := [job for job, ad in ended.items() if ad is None]:
            raise not_found(missing[0])
        return [job_from(ad, self._attributes) for ad in ended.values() if ad]


def _size_of(client: ScheddClient, cluster: str) -> int:
    for history in (False, True):
        for ad in client.ads(Selection([cluster]), ["TotalSubmitProcs"], history=history, limit=1):
            return ad.integer("TotalSubmitProcs", 1)
    raise not_found(cluster)
