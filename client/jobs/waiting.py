"""Waiting for jobs to end, in a way that the caller can break off."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from selectors import EVENT_READ, DefaultSelector

from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.jobs.schedd_client import ScheddClient


class _WaitAbandonedError(Exception):
    """Raising this closes the connection, on which the answer would still arrive."""


def await_jobs(
    client: ScheddClient, request: AwaitJobs, pause_s: Callable[[], float], gives_up: Callable[[], bool]
) -> JobsAwaited:
    """Return the schedd's answer, or an empty one if `gives_up`, which is called after each pause."""
    deadline = time.monotonic() + request.timeout_s
    with contextlib.suppress(_WaitAbandonedError), client.using() as schedd, DefaultSelector() as selector:
        schedd.send(request)
        selector.register(schedd, EVENT_READ)
        while time.monotonic() < deadline and not selector.select(pause_s()):
            if gives_up():
                raise _WaitAbandonedError
        return schedd.expect(JobsAwaited)
    return JobsAwaited([], [])
