"""The state of one wait for jobs, which the blocking client and the async client both drive."""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from collections.abc import Iterable

from pybatchd.api.jobs import Job, Jobs, attribute_names, job_from, projection_for, sizes_of
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId, JobSpan, parse_job_spans
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.jobs.schedd_client import IDS_PER_REQUEST, MAX_WAIT_S, ScheddClient, in_parts, job_id_of


class Deadline:
    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = math.inf if timeout_s is None else float(timeout_s)
        self._at = time.monotonic() + self._timeout_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._at - time.monotonic())

    def check(self) -> None:
        if not self.left_s:
            raise TimeoutError(f"the jobs have not ended in {self._timeout_s:g} s. They go on.")


class Wait:
    """Says which request to send next, and turns the schedd's answers into the result."""

    def __init__(
        self, jobs: Jobs, timeout_s: float | None, past_holds: bool, attributes: Iterable[str]
    ) -> None:
        self.sizes = sizes_of(jobs)
        self._deadline = Deadline(timeout_s)
        self._past_holds = bool(past_holds)
        self._final = ("completed", "removed") if past_holds else ("completed", "removed", "held")
        self._attributes = attribute_names(attributes)
        self._pending = list(self.sizes)

    def request(self) -> AwaitJobs:
        timeout_s = min(self._deadline.left_s, MAX_WAIT_S)
        return AwaitJobs(self._pending[:IDS_PER_REQUEST], timeout_s, past_holds=self._past_holds)

    def result(self, answer: JobsAwaited, client: ScheddClient) -> list[Job] | None:
        """Return the jobs in order of id, or None if the wait must continue."""
        asked, settled = self._pending[:IDS_PER_REQUEST], set(answer.settled)
        self._pending[:IDS_PER_REQUEST] = [each for each in asked if each not in settled]
        if len(settled) < len(asked):
            self._deadline.check()
        if self._pending:
            return None
        jobs = [job_from(ad, self._attributes) for _, ad in sorted(self._ads(answer, client).items())]
        # A held job may have been released since.
        self._pending = [job.id for job in jobs if job.status not in self._final]
        return None if self._pending else jobs

    def _ads(self, answer: JobsAwaited, client: ScheddClient) -> dict[JobId, ClassAd]:
        ads = {job_id_of(ad): ad for ad in answer.outcomes}
        if not self._attributes and len(ads) == sum(size or math.inf for size in self.sizes.values()):
            return ads
        for ids in in_parts(list(self.sizes)):
            ads |= client.find(ids, projection_for(self._attributes))
        self._check_all_found(ads)
        return ads

    def _check_all_found(self, ads: dict[JobId, ClassAd]) -> None:
        known = {name for job_id in ads for name in (str(job_id), str(job_id.cluster))}
        in_order = sorted(ads)
        for name, size in self.sizes.items():
            if "-" in name and _covers_any(parse_job_spans(name)[0], in_order):
                continue
            members = [name] if size is None or "." in name else (f"{name}.{proc}" for proc in range(size))
            if missing := next((each for each in members if each not in known), None):
                raise not_found(missing)


def _covers_any(span: JobSpan, in_order: list[JobId]) -> bool:
    index = bisect_left(in_order, span.first)
    return index < len(in_order) and span.covers(in_order[index])


def not_found(job: str) -> UserError:
    problem = f"job {job} is in neither the queue nor the history."
    return UserError(problem, "Check the id, and that MAX_HISTORY_JOBS is large enough.")
