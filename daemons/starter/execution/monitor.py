"""Attending to a job while its process runs: measuring it, freezing it, and streaming its output."""

from __future__ import annotations

from typing import NamedTuple

import trio

from pybatchd.common.platform.job_process import Reading
from pybatchd.common.platform.process_tracking.processes import host_available_kib
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.runs import RunUsage
from pybatchd.daemons.starter.events import (
    FreezeApplied,
    Measured,
)
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.runtimes.container_runtime import JobContainer
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer

_FIRST_SAMPLE_S = 0.03
_SAMPLE_BACKOFF = 1.5
# Measuring a job takes at most about this share of the time.
_MEASURING_SHARE = 0.05
_STREAM_POLL_S = 0.2
_DISK_POLL_S = 5.0
_FIRST_HELPER_POLL_S, _LONGEST_HELPER_POLL_S = 0.001, 0.05


class MonitoredJob(NamedTuple):
    child: Child
    container: ProcessFamily
    engine: JobContainer | None
    staging: FileTransfer | None
    # Of the run's earlier processes. Its disk is kept up to date.
    usage: RunUsage


class Monitor:
    """One for a whole run, so that a freeze holds for a process that has yet to start."""

    def __init__(self, run: str, workshop: ExecutionContext) -> None:
        self._run = run
        self._shop = workshop
        self._nap: trio.CancelScope | None = None
        self._helper_grace: trio.CancelScope | None = None
        self._is_frozen = self._wants_frozen = False
        self._measure_disk_at = 0.0

    def freeze(self, frozen: bool) -> None:
        self._wants_frozen = frozen
        if self._nap:
            self._nap.cancel()

    async def until_exit(self, job: MonitoredJob) -> None:
        """Returns when the job's first process has ended."""
        if not (job.staging and job.staging.has_streams):
            await self._attend(job)
            return
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_stream, job.staging)
                await self._attend(job)
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def until_helpers_end(self, container: ProcessFamily) -> None:
        """Give the processes that outlive the job's first, such as `tee`, a moment to finish their work."""
        pause_s = _FIRST_HELPER_POLL_S
        with trio.move_on_after(self._shop.helper_grace_s) as self._helper_grace:
            while await self._has_processes(container):
                await trio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_HELPER_POLL_S)

    def end_helper_grace(self) -> None:
        if self._helper_grace:
            self._helper_grace.cancel()

    async def _has_processes(self, container: ProcessFamily) -> bool:
        # An abandoned measurement would collect processes alongside the kill that follows.
        with trio.CancelScope(shield=True):
            # A process that changes its parent during a look can be missed once, but not twice.
            for _ in range(2):
                if (await self._shop.threads.run(container.measure)).processes:
                    return True
        return False

    async def _attend(self, job: MonitoredJob) -> None:
        pause_s = _FIRST_SAMPLE_S
        if self._is_frozen:
            await self._apply_freeze(job)
        while True:
            if self._wants_frozen != self._is_frozen:
                await self._apply_freeze(job)
                continue
            with trio.move_on_after(pause_s) as self._nap:
                await trio.lowlevel.wait_readable(job.child.handle)
                return
            if self._wants_frozen == self._is_frozen:
                began = trio.current_time()
                await self._sample(job)
                pause_s = min(pause_s * _SAMPLE_BACKOFF, self._shop.sample_interval_s)
                pause_s = max(pause_s, min((trio.current_time() - began) / _MEASURING_SHARE, 2.0))

    async def _apply_freeze(self, job: MonitoredJob) -> None:
        self._is_frozen = self._wants_frozen
        parts = [job.container.freeze, job.engine.freeze] if job.engine else [job.container.freeze]
        # Abandoned half way, it could freeze what the kill has just thawed.
        with trio.CancelScope(shield=True):
            for freeze in parts if self._is_frozen else reversed(parts):
                await self._shop.threads.run(freeze, self._is_frozen)
        self._shop.post(FreezeApplied(self._run, self._is_frozen))

    async def _sample(self, job: MonitoredJob) -> None:
        threads = self._shop.threads
        reading = await threads.run(job.container.measure)
        if job.staging and (began := trio.current_time()) >= self._measure_disk_at:
            job.usage.disk_kib = await threads.run(job.staging.sandbox.disk_kib)
            took_s = trio.current_time() - began
            self._measure_disk_at = began + max(_DISK_POLL_S, took_s / _MEASURING_SHARE)
        usage = with_reading(job.usage, reading)
        # The final reading judges a job that has exited meanwhile.
        is_over_limit = reading.is_over_limit and not job.child.has_exited()
        self._shop.post(Measured(self._run, usage, is_over_limit, host_available_kib()))


async def _stream(staging: FileTransfer) -> None:
    while True:
        await staging.send_streams()
        await trio.sleep(_STREAM_POLL_S)


def with_reading(earlier: RunUsage, reading: Reading) -> RunUsage:
    return RunUsage(
        earlier.user_cpu_s + reading.user_cpu_s,
        earlier.system_cpu_s + reading.system_cpu_s,
        reading.memory_kib,
        max(earlier.peak_memory_kib, reading.peak_memory_kib),
        earlier.disk_kib,
        reading.processes,
    )
