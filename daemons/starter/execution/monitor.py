"""Monitors a job while its program runs: measures it, freezes and thaws it, and streams its output."""

from __future__ import annotations

from typing import NamedTuple

import trio

from pybatchd.common.base.backoff import backoff_pauses
from pybatchd.common.platform.job_process import Reading
from pybatchd.common.platform.process_tracking.processes import host_available_kib
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.runs import RunUsage
from pybatchd.daemons.starter.events import FreezeApplied, Measured
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.runtimes.container_runtime import JobContainer
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer

_FIRST_SAMPLE_S = 0.03
_SAMPLE_BACKOFF = 1.5
# Measuring a job takes at most about this share of the time.
_MEASURING_SHARE = 0.05
_STREAM_POLL_S = 0.2
_DISK_POLL_S = 5.0
_FIRST_HELPER_POLL_S, _MAX_HELPER_POLL_S = 0.001, 0.05


class MonitoredJob(NamedTuple):
    """The parts of a running job that the monitor works on."""

    child: Child
    family: ProcessFamily
    container: JobContainer | None
    transfer: FileTransfer | None
    # The usage of the run's earlier processes. The monitor updates its disk usage in place.
    usage: RunUsage


class Monitor:
    """Lasts for a whole run, so that a freeze also applies to a process that has not started yet."""

    def __init__(self, run: str, context: ExecutionContext) -> None:
        self._run = run
        self._context = context
        self._pause: trio.CancelScope | None = None
        self._helper_grace: trio.CancelScope | None = None
        self._grants_helper_grace = True
        self._is_frozen = self._wants_frozen = False
        self._measure_disk_at = 0.0

    def freeze(self, frozen: bool) -> None:
        self._wants_frozen = frozen
        if self._pause:
            self._pause.cancel()

    async def until_exit(self, job: MonitoredJob) -> None:
        """Monitor the job until its first process has exited."""
        if not (job.transfer and job.transfer.has_streams):
            await self._monitor(job)
            return
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_stream_output, job.transfer)
                await self._monitor(job)
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def until_helpers_end(self, family: ProcessFamily) -> None:
        """Give the processes that outlive the job's first, such as `tee`, a moment to finish their work."""
        if not self._grants_helper_grace:
            return
        with trio.move_on_after(self._context.helper_grace_s) as self._helper_grace:
            for pause_s in backoff_pauses(_FIRST_HELPER_POLL_S, _MAX_HELPER_POLL_S):
                if not await self._has_processes(family):
                    return
                await trio.sleep(pause_s)

    def end_helper_grace(self) -> None:
        """Stop waiting for helpers. This also holds if the wait has not begun yet."""
        self._grants_helper_grace = False
        if self._helper_grace:
            self._helper_grace.cancel()

    async def _has_processes(self, family: ProcessFamily) -> bool:
        # This is shielded, because an abandoned measurement would reap processes during the next kill.
        with trio.CancelScope(shield=True):
            # One scan can miss a process that is being reparented, but two cannot.
            for _ in range(2):
                if (await self._context.threads.run(family.measure)).processes:
                    return True
        return False

    async def _monitor(self, job: MonitoredJob) -> None:
        pause_s = _FIRST_SAMPLE_S
        if self._is_frozen:
            await self._apply_freeze(job)
        while True:
            if self._wants_frozen != self._is_frozen:
                await self._apply_freeze(job)
                continue
            with trio.move_on_after(pause_s) as self._pause:
                await trio.lowlevel.wait_readable(job.child.handle)
                return
            if self._wants_frozen == self._is_frozen:
                began = trio.current_time()
                await self._sample(job)
                pause_s = min(pause_s * _SAMPLE_BACKOFF, self._context.sample_interval_s)
                pause_s = max(pause_s, min((trio.current_time() - began) / _MEASURING_SHARE, 2.0))

    async def _apply_freeze(self, job: MonitoredJob) -> None:
        self._is_frozen = self._wants_frozen
        parts = [job.family.freeze, job.container.freeze] if job.container else [job.family.freeze]
        # This is shielded, because an abandoned freeze could refreeze what a kill has just thawed.
        with trio.CancelScope(shield=True):
            for freeze in parts if self._is_frozen else reversed(parts):
                await self._context.threads.run(freeze, self._is_frozen)
        self._context.post(FreezeApplied(self._run, self._is_frozen))

    async def _sample(self, job: MonitoredJob) -> None:
        threads = self._context.threads
        reading = await threads.run(job.family.measure)
        if job.transfer and (began := trio.current_time()) >= self._measure_disk_at:
            job.usage.disk_kib = await threads.run(job.transfer.sandbox.disk_kib)
            took_s = trio.current_time() - began
            self._measure_disk_at = began + max(_DISK_POLL_S, took_s / _MEASURING_SHARE)
        usage = add_reading(job.usage, reading)
        # If the job has exited meanwhile, its final reading decides whether it went over its limit.
        is_over_limit = reading.is_over_limit and not job.child.has_exited()
        self._context.post(Measured(self._run, usage, is_over_limit, host_available_kib()))


async def _stream_output(transfer: FileTransfer) -> None:
    while True:
        await transfer.send_streams()
        await trio.sleep(_STREAM_POLL_S)


def add_reading(earlier: RunUsage, reading: Reading) -> RunUsage:
    """Return the usage of a run's earlier processes together with a reading of its current ones."""
    return RunUsage(
        earlier.user_cpu_s + reading.user_cpu_s,
        earlier.system_cpu_s + reading.system_cpu_s,
        reading.memory_kib,
        max(earlier.peak_memory_kib, reading.peak_memory_kib),
        earlier.disk_kib,
        reading.processes,
    )
