"""Sees a run through on the event loop, from wherever the slot's thread left it.

`Execution.run` is the run's task. It prepares the files, starts the program, monitors it, and delivers the
outputs, leaving out what the thread has done. A job that checkpoints repeats the last three. The core's
orders arrive as plain calls, which may cancel that work. The clean-up that follows is never cancelled, and it
always ends by posting Finished.
"""

from __future__ import annotations

import contextlib
import errno
import math
import time
from enum import Enum, auto

import structlog
import trio

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.nodes import has_own_program, is_parallel, starts_on_first_only
from pybatchd.common.protocol.messages.nodes import NodeOrder
from pybatchd.common.protocol.messages.runs import RunOutcome, RunStarted, StopCause
from pybatchd.common.protocol.messages.streams import JobFileRead, ReadJobFile
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.daemons.starter.events import Checkpointed
from pybatchd.daemons.starter.execution import failure_report
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.deliveries import BundleTransfer
from pybatchd.daemons.starter.execution.monitor import Monitor, MonitoredJob
from pybatchd.daemons.starter.execution.node_gate import NodeGate
from pybatchd.daemons.starter.execution.run_streams import RunStreams
from pybatchd.daemons.starter.execution.tailing import read_output
from pybatchd.daemons.starter.exit_policy import AfterExit, after_exit, has_failed, soft_signal
from pybatchd.daemons.starter.orders import AskToStop
from pybatchd.daemons.starter.runtimes.container_runtime import JobContainer
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowHoldError
from pybatchd.daemons.starter.streams.launcher_files import LauncherFiles

# A job that exits within this time has its start and its end sent, and committed, together.
LINGER_S = 0.005
_READ_TIMEOUT_S = 10.0
_TAIL_TIMEOUT_S = 2.0
# A launch that takes longer than this hangs on a mount, and a stop does not wait for it.
_LAUNCH_TIMEOUT_S = 2.0
# A job that has exited by itself when it is held or removed has this much longer to deliver its results.
_DELIVERY_TIMEOUT_S = 5.0
# A job that the host cannot start is sent back here at once. This pause keeps that from spinning.
_HOST_FAULT_PAUSE_S = 1.0

log = structlog.get_logger()


class _Phase(Enum):
    """How far an execution has got. One whose program never starts stays in PREPARING."""

    PREPARING = auto()
    # The core has been told that the program started.
    STARTED = auto()
    # No process is left, so standard output and error cannot grow any more.
    OUTPUT_FINAL = auto()


class _Stop(Enum):
    """How far the core's order to stop the run has got."""

    NOT_ORDERED = auto()
    # No soft signal was sent: there was no process to get it, or the order was to kill.
    ORDERED = auto()
    SIGNALLED_FOR_EVICTION = auto()
    SIGNALLED_FOR_HOLD_OR_REMOVAL = auto()


class Execution:
    """Takes the core's orders for one run, and posts events about it back to the core."""

    def __init__(
        self,
        active: ActiveRun,
        context: ExecutionContext,
        thread_returned: trio.Event,
        bundle_transfer: BundleTransfer | None,
    ) -> None:
        self.name = active.spec.run
        self.streams = RunStreams(active, context, self._read_for_stream)
        self._active = active
        self._start = active.spec
        self._report = active.report
        self._context = context
        self._thread_returned = thread_returned
        self._bundle_transfer = bundle_transfer
        self._cancel_scope = trio.CancelScope()
        self._monitor = Monitor(self.name, context)
        self._container: JobContainer | None = None
        self._stop_after_launch: AskToStop | None = None
        self._phase = _Phase.PREPARING
        self._stop = _Stop.NOT_ORDERED
        self._returns_standard_files = False
        self._gate = NodeGate(active.spec, context) if is_parallel(active.spec.job) else None
        # This limits the wait for a node's program once its parallel job is over.
        self._exit_scope = trio.CancelScope()

    @property
    def requested_disk_bytes(self) -> int:
        return 1024 * max(self._start.job.integer("RequestDisk", target=self._start.slot), 0)

    def ask_to_stop(self, order: AskToStop) -> None:
        """Send the program its soft signal, or cancel the run if the program has not started."""
        self._returns_standard_files |= not order.is_eviction
        if not order.signal:
            return
        self._stop = _Stop.ORDERED
        child, program = self._active.child, self._active.program
        if program and self._active.family and not child and not program.gate.acquire(blocking=False):
            # The launching thread is past the gate, so the signal is sent once the process exists.
            self._stop_after_launch = order
            self._cancel_scope.deadline = trio.current_time() + _LAUNCH_TIMEOUT_S
        elif child and not child.has_exited():
            self._stop = (
                _Stop.SIGNALLED_FOR_EVICTION if order.is_eviction else _Stop.SIGNALLED_FOR_HOLD_OR_REMOVAL
            )
            child.send_signal(order.signal)
            self.freeze(False)
        elif not self._has_exited():
            self._cancel_scope.cancel()

    def kill(self, is_hold_or_removal: bool) -> None:
        """Cancel the run, which kills its processes."""
        if self._stop is _Stop.NOT_ORDERED:
            self._stop = _Stop.ORDERED
        self._returns_standard_files |= is_hold_or_removal
        self._monitor.end_helper_grace()
        is_finished = self._has_exited() and not self._was_signalled
        # A job that has just finished by itself keeps its result, if that can be delivered soon.
        if is_finished and (is_hold_or_removal or not self._active.transfer):
            self._cancel_scope.deadline = trio.current_time() + _DELIVERY_TIMEOUT_S
        else:
            self._cancel_scope.cancel()

    def take_node_order(self, order: NodeOrder) -> None:
        if self._gate:
            self._gate.take(order)
            self._end_if_the_job_is_over()

    def _end_if_the_job_is_over(self) -> None:
        """Signal a node's program, and kill it after its grace time. Its outputs are still delivered."""
        grace_s, child = self._gate.ends_within_s if self._gate else None, self._active.child
        if grace_s is None or self._phase is not _Phase.STARTED or self._was_ended_with_the_job:
            return
        if child and not child.has_exited():
            self._exit_scope.deadline = trio.current_time() + grace_s
            child.send_signal(soft_signal(self._start.job, StopCause.VACATE))
            self.freeze(False)

    @property
    def _was_ended_with_the_job(self) -> bool:
        return self._exit_scope.deadline < math.inf

    def freeze(self, frozen: bool) -> None:
        self._monitor.freeze(frozen)

    async def _read_for_stream(self, request: ReadJobFile) -> JobFileRead:
        is_final = self._phase is _Phase.OUTPUT_FINAL
        answer = await self._read(request, _READ_TIMEOUT_S)
        answer.is_final = is_final
        return answer

    async def _read(self, request: ReadJobFile, timeout_s: float) -> JobFileRead:
        sandbox = self._active.transfer.sandbox.path if self._active.transfer else ""
        if self._active.plan:
            with trio.move_on_after(timeout_s):
                return await self._context.threads.run(read_output, request, self._active.plan, sandbox)
        return JobFileRead(problem="the job's files do not answer.")

    async def run(self) -> None:
        """Run the job, clean up whatever happened, and post Finished."""
        report = self._report
        with self._cancel_scope:
            try:
                await self._run_job()
            except HoldError as hold:
                failure_report.note_error(report, hold)
                if hold.is_full_disk and self._active.transfer and not isinstance(hold, ShadowHoldError):
                    await self._report_full_disk()
            except RunUnwantedError as unwanted:
                failure_report.note_error(report, unwanted)
            except Exception as error:
                log.exception("job_lost", job=self._start.job_id)
                failure_report.note_error(report, error)
                await trio.sleep(_HOST_FAULT_PAUSE_S)
        await self._end_processes()
        self._report_start()
        with trio.move_on_after(_TAIL_TIMEOUT_S), contextlib.suppress(HoldError):
            await self._finish_output()
        if self._phase is _Phase.STARTED:
            self._phase = _Phase.OUTPUT_FINAL
            if failure_report.wants_tail(self._start.job, report):
                await self._read_tail()
            is_held = self._active.is_over_limit or report.outcome is RunOutcome.FAILED
            if self._active.transfer and (self._returns_standard_files or is_held):
                await self._active.transfer.return_standard_files()
        if report.hold_code:
            report.reason = failure_report.hold_reason(self._start.job, report)
        report.at = time.time()
        await self.streams.followers.wait()
        self.streams.close()
        self._active.give_back_folders()
        if self._active.transfer:
            report.usage.disk_kib = await self._context.threads.run(self._active.transfer.sandbox.remove)
        if self._gate:
            report.since_exit_s = self._gate.since_exit_s
        self._context.post(self._active.finish())

    @property
    def _was_signalled(self) -> bool:
        return self._stop in (_Stop.SIGNALLED_FOR_EVICTION, _Stop.SIGNALLED_FOR_HOLD_OR_REMOVAL)

    def _has_exited(self) -> bool:
        if self._active.child:
            return self._active.child.has_exited()
        return self._report.exit_code is not None or self._report.exit_signal is not None

    async def _read_tail(self) -> None:
        if self._active.plan and self._active.plan.stderr:
            answer = await self._read(failure_report.TAIL_REQUEST, _TAIL_TIMEOUT_S)
            self._report.stderr_tail = failure_report.tail_text(answer.data)

    async def _report_full_disk(self) -> None:
        """Report the run as lost, since the job may fit elsewhere or later. The schedd limits the tries."""
        slot = "" if self._start.slot is None else f" of {self._start.slot.string('Name')}"
        self._report.outcome = RunOutcome.LOST
        self._report.reason = f"The disk{slot} is full. {self._report.reason}"
        await trio.sleep(_HOST_FAULT_PAUSE_S)

    async def _check_room_after_failure(self, transfer: FileTransfer) -> None:
        if await self._context.threads.run(transfer.sandbox.is_on_full_disk):
            reason = (
                "The job failed with no room left in its sandbox. Raise request_disk, or free some space."
            )
            raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.ENOSPC, reason)

    async def _prepare(self) -> None:
        """Make the job's folder, fetch its inputs, and work out the plan for starting it."""
        active, context, start = self._active, self._context, self._start
        await context.input_cache.trim()
        if kind := active.options.image:
            self._container = await context.threads.run(
                JobContainer, start, kind, context.runtimes, context.home, active.limit_kib
            )
            active.limit_kib = self._container.limit_kib
            self.streams.container = self._container
        if start.transfer and not active.has_inputs:
            await self._wait_for_earlier_outputs()
            await (active.transfer or active.make_transfer(context.folders.new_sandbox_path())).fetch_inputs()
        if self._gate:
            await self._gate.check_program(active)
            await self._gate.wait_for_the_others()
        plan = active.make_plan()
        if starts_on_first_only(start.job):
            self.streams.launcher_files = files = LauncherFiles(start, active.take_temporary_folder().path)
            active.plan = await context.threads.run(files.write, plan, context.home)
        if self._container:
            share = active.options.cpu_share
            active.plan = self._container.wrap(plan, context.host, share, active.take_temporary_folder().path)

    async def _wait_for_earlier_outputs(self) -> None:
        if self._bundle_transfer:
            await self._bundle_transfer.wait_for_deliveries()

    async def _run_job(self) -> None:
        await self._thread_returned.wait()
        if self._active.error:
            raise self._active.error
        if self._active.program is None:
            await self._prepare()
            await self._launch(is_restart=False)
        if self._active.options.is_interactive:
            self._context.network.nursery.start_soon(self.streams.await_user)
        await self._wait_for_processes()
        while await self._handle_exit():
            await self._launch(is_restart=True)
            await self._wait_for_processes()

    async def _launch(self, is_restart: bool) -> None:
        if self._container:
            self._container.prepare()
        self._active.prepare_program(is_restart)
        await self._context.threads.run(lambda: self._active.launch().has_exited(within_s=LINGER_S))

    async def _wait_for_processes(self) -> None:
        """Return when all processes of the program that was last started have ended."""
        self._report_start()
        if self._stop_after_launch:
            self._cancel_scope.deadline = math.inf
            order, self._stop_after_launch = self._stop_after_launch, None
            self.ask_to_stop(order)
        family = self._active.family
        if family and family.child:
            if not family.child.has_exited():
                job = MonitoredJob(
                    family.child, family, self._container, self._active.transfer, self._report.usage
                )
                self._exit_scope = self._exit_scope if self._was_ended_with_the_job else trio.CancelScope()
                self._end_if_the_job_is_over()
                with self._exit_scope:
                    await self._monitor.until_exit(job)
            if self._gate:
                self._gate.note_exit()
            # All processes in a container end with its first one, so there are no helpers to wait for.
            if not (self._container or self._exit_scope.cancelled_caught or family.end_if_empty()):
                await self._monitor.until_helpers_end(family)
        await self._end_processes()
        await self._finish_output()

    async def _finish_output(self) -> None:
        pipes = self._active.program.output_pipes if self._active.program else []
        while pipes:
            await self._context.threads.run(pipes[-1].finish)
            pipes.pop()

    def _report_start(self) -> None:
        """Tell the core that the program has started. A restart after a checkpoint is not reported."""
        program = self._active.program
        if self._phase is _Phase.PREPARING and program and (child := program.family.child):
            self._phase = _Phase.STARTED
            input_bytes = self._active.transfer.input_bytes if self._active.transfer else 0
            self._context.post(RunStarted(self.name, child.started_at, child.pid, input_bytes))

    async def _handle_exit(self) -> bool:
        """Save or deliver the files that the program left. Return whether to start it again."""
        if self._active.is_over_limit:
            return False
        if self._was_ended_with_the_job and not has_own_program(self._start.job):
            self._report.exit_code, self._report.exit_signal = self._active.options.success_code, None
        is_failure = has_failed(self._start.job, self._report.exit_code)
        if not (self._was_signalled or self._was_ended_with_the_job):
            await self._check_exit_is_the_jobs(is_failure)
        is_eviction = self._stop is _Stop.SIGNALLED_FOR_EVICTION
        step = after_exit(self._start.job, self._report, self._was_signalled, is_eviction)
        if step is AfterExit.CHECKPOINT_AND_RESTART and self._gate and self._gate.ends_within_s is not None:
            step = AfterExit.DELIVER_STREAMS
        is_final = step in (AfterExit.DELIVER, AfterExit.DELIVER_STREAMS)
        # Nobody has to make an interactive job's listed outputs.
        needs_outputs = not (is_failure or self._active.options.is_interactive)
        await self._wait_for_earlier_outputs()
        if self._active.transfer and is_final:
            if is_failure:
                await self._check_room_after_failure(self._active.transfer)
            await self._active.transfer.send_outputs(
                step is AfterExit.DELIVER_STREAMS, is_success=needs_outputs
            )
        elif self._active.transfer:
            await self._active.transfer.send_streams()
            if step is not AfterExit.STOP:
                await self._active.transfer.send_checkpoint()
        if is_final:
            if needs_outputs and self._active.direct_files and self._active.direct_files.has_outputs:
                await self._context.threads.run(self._active.direct_files.check_outputs)
            self._report.outcome = RunOutcome.EXITED
        elif step in (AfterExit.CHECKPOINT_AND_RESTART, AfterExit.CHECKPOINT_AND_STOP):
            self._context.post(Checkpointed(self._start.run))
        return step is AfterExit.CHECKPOINT_AND_RESTART and self._stop is _Stop.NOT_ORDERED

    async def _check_exit_is_the_jobs(self, is_failure: bool) -> None:
        """Wait in case the starter is being ended too. Raise HoldError if the container runtime failed."""
        if delay_s := self._context.delay_for_report_s(is_failure):
            await trio.sleep(delay_s)
        if is_failure and self._container:
            await self._read_tail()
            self._container.check_that_it_ran(self._report)

    async def _end_processes(self) -> None:
        """Kill what is left of the job, and record its exit status and final usage."""
        family = self._active.family
        if family is None:
            return
        # If the container has ended, remove it first, so that its runtime can clean up. Otherwise kill the
        # runtime first, or it could still create the container.
        was_killed_for_memory = (
            bool(self._container) and self._has_exited() and await self._remove_container()
        )
        if not family.end_if_empty():
            # This is shielded, because an abandoned kill could hit a cgroup that another job now uses.
            with trio.CancelScope(shield=True):
                await self._context.threads.run(family.kill)
        await self._remove_container()
        self._report_start()
        self._active.release_family(self._was_signalled, was_killed_for_memory)

    async def _remove_container(self) -> bool:
        """Remove the job's container, if any. Return whether the runtime killed the job for its memory."""
        if self._container is None:
            return False
        with trio.CancelScope(shield=True):
            return await self._context.threads.run(self._container.remove)
        return False
