"""One run, from its inputs to its last process. It carries out the core's orders and reports back."""

from __future__ import annotations

import errno
import math
import threading
import time
from collections.abc import Callable, Mapping

import attrs
import structlog
import trio

from pybatchd.common.home import Home
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.images import image_kind
from pybatchd.common.platform.containers.container import Container, Containers, Reading
from pybatchd.common.platform.containers.processes import host_available_kib
from pybatchd.common.platform.spawn import Child
from pybatchd.common.transfer.holds import HoldError, RunUnwantedError
from pybatchd.common.wire.messages.runs import Outcome, OutputRead, ReadOutput, RunEnded, RunStarted, Usage
from pybatchd.daemons.runtime.container_runtimes import Runtime
from pybatchd.daemons.runtime.transfer.threads import Threads
from pybatchd.daemons.starter import failures
from pybatchd.daemons.starter.decisions import AfterExit, after_exit, has_failed
from pybatchd.daemons.starter.engines import Engine
from pybatchd.daemons.starter.environment import Surroundings
from pybatchd.daemons.starter.events import (
    AskToStop,
    Checkpointed,
    Finished,
    FreezeApplied,
    Launch,
    Measured,
    RunEvent,
    Started,
)
from pybatchd.daemons.starter.launch import launch
from pybatchd.daemons.starter.plan import Plan, make_plan
from pybatchd.daemons.starter.scratch import ScratchFolders
from pybatchd.daemons.starter.shadow_links import ShadowHoldError, ShadowLinks
from pybatchd.daemons.starter.staging import Staging
from pybatchd.daemons.starter.tailing import read_output
from pybatchd.daemons.starter.url_inputs import TransferSettings

_LINGER_S = 0.005
_FIRST_SAMPLE_S = 0.03
_SAMPLE_BACKOFF = 1.5
# Measuring a job takes at most about this share of the time.
_MEASURING_SHARE = 0.05
_STREAM_POLL_S = 0.2
_DISK_POLL_S = 5.0
_READ_PATIENCE_S = 10.0
_TAIL_PATIENCE_S = 2.0
# A launch that takes longer hangs on a mount, and a stop does not wait for it.
_LAUNCH_PATIENCE_S = 2.0
# A job that the host cannot start comes straight back, so failing at once would spin.
_HOST_FAULT_PAUSE_S = 1.0

log = structlog.get_logger()


@attrs.define
class Workshop:
    """What all executions share."""

    containers: Containers
    threads: Threads
    shadow: ShadowLinks
    surroundings: Surroundings
    home: Home
    folders: ScratchFolders
    post: Callable[[RunEvent], None]
    transfer_settings: TransferSettings
    sample_interval_s: float = 1.0
    failure_delay_s: float = 0.0
    runtimes: Mapping[str, Runtime] = attrs.Factory(dict)


class Execution:
    def __init__(self, order: Launch, workshop: Workshop) -> None:
        self._start = order.start
        self._limit_kib = order.memory_limit_kib
        self._shop = workshop
        self._whole = trio.CancelScope()
        self._nap: trio.CancelScope | None = None
        self._staging: Staging | None = None
        self._plan: Plan | None = None
        self._container: Container | None = None
        self._engine: Engine | None = None
        self._temporary_folder = ""
        # Whoever takes it first decides whether the process starts: the launching thread, or a stop.
        self._gate = threading.Lock()
        self._stop_after_launch: AskToStop | None = None
        self._is_announced = False
        self._report = RunEnded(order.start.run, Outcome.STOPPED, 0.0)
        # Of the processes that have ended. A job that checkpoints has several in turn.
        self._usage = self._report.usage
        self._is_over_limit = False
        self._is_frozen = self._wants_frozen = False
        self._is_stopping = self._is_eviction = self._was_signalled = False
        self._measure_disk_at = 0.0

    def ask_to_stop(self, order: AskToStop) -> None:
        self._is_stopping, self._is_eviction = True, order.is_eviction
        child = self._child
        if self._container and not child and not self._gate.acquire(blocking=False):
            self._stop_after_launch = order
            self._whole.deadline = trio.current_time() + _LAUNCH_PATIENCE_S
        elif child and not child.has_exited():
            self._was_signalled = True
            child.send_signal(order.signal)
            self.freeze(False)
        elif not (self._has_exited() and order.is_eviction):
            self.kill()

    def kill(self) -> None:
        self._is_stopping = True
        # A job that has just finished by itself keeps its result, if nothing is left to wait for.
        if self._staging or not self._has_exited():
            self._whole.cancel()

    def freeze(self, frozen: bool) -> None:
        self._wants_frozen = frozen
        if self._nap:
            self._nap.cancel()

    async def read_output(self, request: ReadOutput) -> None:
        self._shop.post(await self._read(request, _READ_PATIENCE_S))

    async def _read(self, request: ReadOutput, patience_s: float) -> OutputRead:
        sandbox = self._staging.sandbox.path if self._staging else ""
        if self._plan:
            with trio.move_on_after(patience_s):
                return await self._shop.threads.run(read_output, request, self._plan, sandbox)
        return OutputRead(request.run, request.request, problem="the job's files do not answer.")

    async def run(self) -> None:
        report = self._report
        with self._whole:
            try:
                await self._live()
            except HoldError as hold:
                report.outcome, report.reason = Outcome.FAILED, hold.reason
                report.hold_code, report.hold_subcode = hold.code, hold.subcode
                if hold.is_full_disk and self._staging and not isinstance(hold, ShadowHoldError):
                    await self._give_up_for_lack_of_room()
            except RunUnwantedError:
                report.outcome, report.reason = Outcome.LOST, "The schedd no longer wants this run."
            except Exception as error:
                log.exception("job_lost", job=self._start.job_id)
                report.outcome, report.reason = Outcome.LOST, f"The starter could not run the job: {error}"
                await trio.sleep(_HOST_FAULT_PAUSE_S)
        await self._end_container()
        if self._is_announced and failures.wants_tail(self._start.job, report):
            await self._read_tail()
        if report.hold_code:
            report.reason = failures.hold_reason(self._start.job, report)
        if self._temporary_folder:
            self._shop.folders.give_back(self._temporary_folder)
        if self._staging:
            report.output_bytes = self._staging.output_bytes
            self._usage.disk_kib = await self._shop.threads.run(self._staging.sandbox.remove)
        report.at = time.time()
        self._shop.post(Finished(report, self._is_over_limit))

    @property
    def _child(self) -> Child | None:
        return self._container.child if self._container else None

    def _has_exited(self) -> bool:
        if self._child:
            return self._child.has_exited()
        return self._report.exit_code is not None or self._report.exit_signal is not None

    async def _read_tail(self) -> None:
        if self._plan and self._plan.stderr:
            request = ReadOutput(self._start.run, 0, "stderr", -failures.TAIL_BYTES, failures.TAIL_BYTES)
            answer = await self._read(request, _TAIL_PATIENCE_S)
            self._report.stderr_tail = failures.tail_text(answer.data)

    async def _give_up_for_lack_of_room(self) -> None:
        """The job may fit elsewhere, or here later. The schedd holds it if this keeps happening."""
        slot = "" if self._start.slot is None else f" of {self._start.slot.string('Name')}"
        self._report.outcome = Outcome.LOST
        self._report.reason = f"The disk{slot} is full. {self._report.reason}"
        await trio.sleep(_HOST_FAULT_PAUSE_S)

    async def _check_room_after_failure(self, staging: Staging) -> None:
        if await self._shop.threads.run(staging.sandbox.is_on_full_disk):
            reason = (
                "The job failed with no room left in its sandbox. Raise request_disk, or free some space."
            )
            raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.ENOSPC, reason)

    async def _prepare(self) -> Plan:
        shop, start = self._shop, self._start
        if kind := image_kind(start.job):
            self._engine = await shop.threads.run(
                Engine, start, kind, shop.runtimes, shop.home, self._limit_kib
            )
            self._limit_kib = self._engine.limit_kib
        if start.transfer:
            scratch = shop.folders.name_sandbox()
            self._staging = Staging(start, scratch, shop.shadow, shop.threads, shop.transfer_settings)
            await self._staging.fetch_inputs()
        else:
            scratch = self._temporary_folder = shop.folders.take()
        plan = make_plan(start, scratch, shop.surroundings)
        return self._engine.wrap(plan, shop.surroundings) if self._engine else plan

    async def _live(self) -> None:
        self._plan = plan = await self._prepare()
        is_restart = False
        while True:
            await self._run_process(plan, is_restart)
            if not await self._follow_exit():
                return
            is_restart = True

    async def _run_process(self, plan: Plan, is_restart: bool) -> None:
        shop, staging = self._shop, self._staging
        self._report.exit_code = self._report.exit_signal = None
        if self._engine:
            self._engine.prepare()
        self._gate = gate = threading.Lock()
        self._container = container = shop.containers.create(self._limit_kib)
        # A job that resumes from a checkpoint goes on with the output that it had.
        keep_output = is_restart or staging is not None or self._start.job.integer("NumCkpts") > 0
        child, has_exited = await shop.threads.run(_launch_and_linger, plan, container, keep_output, gate)
        self._announce(child)
        if self._stop_after_launch:
            self._whole.deadline = math.inf
            self.ask_to_stop(self._stop_after_launch)
        if not has_exited:
            if staging and staging.has_streams:
                await self._watch_and_stream(container, child, staging)
            else:
                await self._watch(container, child)
        await self._end_container()

    def _announce(self, child: Child) -> None:
        if not self._is_announced:
            self._is_announced = True
            input_bytes = self._staging.input_bytes if self._staging else 0
            self._shop.post(Started(RunStarted(self._start.run, child.started_at, child.pid, input_bytes)))

    async def _follow_exit(self) -> bool:
        """Save or deliver what the process left. True if it is to start again."""
        if self._is_over_limit:
            return False
        if has_failed(self._start.job, self._report.exit_code) and not self._was_signalled:
            await self._look_at_failure()
        step = after_exit(self._start.job, self._report.exit_code, self._was_signalled, self._is_eviction)
        is_final = step in (AfterExit.DELIVER, AfterExit.DELIVER_STREAMS)
        if self._staging and is_final:
            if has_failed(self._start.job, self._report.exit_code):
                await self._check_room_after_failure(self._staging)
            await self._staging.send_outputs(only_standard=step is AfterExit.DELIVER_STREAMS)
        elif self._staging:
            await self._staging.send_streams()
            if step is not AfterExit.STOP:
                await self._staging.send_checkpoint()
        if is_final:
            self._report.outcome = Outcome.EXITED
        elif step in (AfterExit.CHECKPOINT_AND_RESTART, AfterExit.CHECKPOINT_AND_STOP):
            self._shop.post(Checkpointed(self._start.run))
        return step is AfterExit.CHECKPOINT_AND_RESTART and not self._is_stopping

    async def _look_at_failure(self) -> None:
        if self._shop.failure_delay_s:
            await trio.sleep(self._shop.failure_delay_s)
        if self._engine:
            await self._read_tail()
            self._engine.check_that_it_ran(self._report)

    async def _watch_and_stream(self, container: Container, child: Child, staging: Staging) -> None:
        async def stream() -> None:
            while True:
                await staging.send_streams()
                await trio.sleep(_STREAM_POLL_S)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stream)
                await self._watch(container, child)
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _watch(self, container: Container, child: Child) -> None:
        """Returns when the job's first process has ended."""
        pause_s = _FIRST_SAMPLE_S
        if self._is_frozen:
            await self._apply_freeze(container)
        while True:
            if self._wants_frozen != self._is_frozen:
                await self._apply_freeze(container)
                continue
            with trio.move_on_after(pause_s) as self._nap:
                await trio.lowlevel.wait_readable(child.handle)
                return
            if self._wants_frozen == self._is_frozen:
                began = trio.current_time()
                await self._sample(container)
                pause_s = min(pause_s * _SAMPLE_BACKOFF, self._shop.sample_interval_s)
                pause_s = max(pause_s, min((trio.current_time() - began) / _MEASURING_SHARE, 2.0))

    async def _apply_freeze(self, container: Container) -> None:
        self._is_frozen = self._wants_frozen
        parts = [container.freeze, self._engine.freeze] if self._engine else [container.freeze]
        # Abandoned half way, it could freeze what the kill has just thawed.
        with trio.CancelScope(shield=True):
            for freeze in parts if self._is_frozen else reversed(parts):
                await self._shop.threads.run(freeze, self._is_frozen)
        self._shop.post(FreezeApplied(self._start.run, self._is_frozen))

    async def _sample(self, container: Container) -> None:
        threads = self._shop.threads
        reading = await threads.run(container.measure)
        if self._staging and (began := trio.current_time()) >= self._measure_disk_at:
            self._usage.disk_kib = await threads.run(self._staging.sandbox.disk_kib)
            self._measure_disk_at = began + max(
                _DISK_POLL_S, (trio.current_time() - began) / _MEASURING_SHARE
            )
        usage = _with_reading(self._usage, reading)
        self._shop.post(Measured(self._start.run, usage, reading.is_over_limit, host_available_kib()))

    async def _end_container(self) -> None:
        container = self._container
        if container is None:
            return
        # A runtime whose container has ended gets to tidy up. Any other is killed first, or it could go on.
        was_killed_for_memory = bool(self._engine) and self._has_exited() and await self._remove_from_engine()
        if not container.end_if_empty():
            # Abandoned, it could go on killing in a cgroup that has passed to another job.
            with trio.CancelScope(shield=True):
                await self._shop.threads.run(container.kill)
        await self._remove_from_engine()
        if container.child:
            self._announce(container.child)
        reading = container.final_reading()
        self._usage = self._report.usage = _with_reading(self._usage, reading)
        self._is_over_limit = reading.is_over_limit or was_killed_for_memory
        if container.ending:
            self._report.exit_code, self._report.exit_signal = container.ending.code, container.ending.signal
        self._container = None
        container.release()

    async def _remove_from_engine(self) -> bool:
        """Gives whether the engine killed the job for its memory."""
        if self._engine is None:
            return False
        with trio.CancelScope(shield=True):
            return await self._shop.threads.run(self._engine.remove)
        return False


def _launch_and_linger(
    plan: Plan, container: Container, keep_output: bool, gate: threading.Lock
) -> tuple[Child, bool]:
    """And whether it has exited. A tiny job's start and end then travel, and are committed, as one."""
    child = launch(plan, container, keep_output, gate)
    return child, child.has_exited(within_s=_LINGER_S)


def _with_reading(earlier: Usage, reading: Reading) -> Usage:
    return Usage(
        earlier.user_cpu_s + reading.user_cpu_s,
        earlier.system_cpu_s + reading.system_cpu_s,
        reading.memory_kib,
        max(earlier.peak_memory_kib, reading.peak_memory_kib),
        earlier.disk_kib,
        reading.processes,
    )
