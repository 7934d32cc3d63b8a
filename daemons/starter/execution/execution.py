"""One run, from its inputs to its last process. It carries out the core's orders and reports back."""

from __future__ import annotations

import contextlib
import errno
import math
import time

import structlog
import trio

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.images import image_kind
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.job_output import OutputRead
from pybatchd.common.protocol.messages.runs import ReadOutput, RunEnded, RunOutcome, RunStarted, WriteInput
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.daemons.starter.events import (
    AskToStop,
    Checkpointed,
    Finished,
    Launch,
    Started,
)
from pybatchd.daemons.starter.execution import failure_report
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.direct_files import DirectFiles
from pybatchd.daemons.starter.execution.launch import ProgramStart, launch
from pybatchd.daemons.starter.execution.monitor import Monitor, MonitoredJob, with_reading
from pybatchd.daemons.starter.execution.pipes import InputPipe
from pybatchd.daemons.starter.execution.tailing import Followers, read_output
from pybatchd.daemons.starter.exit_policy import AfterExit, after_exit, has_failed
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan, make_plan
from pybatchd.daemons.starter.runtimes.container_runtime import JobContainer
from pybatchd.daemons.starter.sandbox.ad_files import write_ads
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowHoldError

_LINGER_S = 0.005
_READ_PATIENCE_S = 10.0
_TAIL_PATIENCE_S = 2.0
# A launch that takes longer hangs on a mount, and a stop does not wait for it.
_LAUNCH_PATIENCE_S = 2.0
# A job that has exited by itself when it is held or removed has this much longer to deliver its results.
_DELIVERY_PATIENCE_S = 5.0
# A job that the host cannot start comes straight back, so failing at once would spin.
_HOST_FAULT_PAUSE_S = 1.0

log = structlog.get_logger()


class Execution:
    def __init__(self, order: Launch, workshop: ExecutionContext) -> None:
        self._start = order.start
        self._limit_kib = order.memory_limit_kib
        self._shop = workshop
        self._whole = trio.CancelScope()
        self._watch = Monitor(order.start.run, workshop)
        self._staging: FileTransfer | None = None
        self._plan: LaunchPlan | None = None
        self._container: ProcessFamily | None = None
        self._engine: JobContainer | None = None
        self._direct_files: DirectFiles | None = None
        self._attempt: ProgramStart | None = None
        self._followers = Followers()
        self._temporary_folders: list[str] = []
        self._stop_after_launch: AskToStop | None = None
        self._is_announced = False
        self._report = RunEnded(order.start.run, RunOutcome.STOPPED, 0.0)
        # Of the processes that have ended. A job that checkpoints has several in turn.
        self._usage = self._report.usage
        self._is_over_limit = False
        self._is_stopping = self._is_eviction = self._was_signalled = False
        self._is_hold_or_removal = self._is_output_final = False

    def ask_to_stop(self, order: AskToStop) -> None:
        self._is_hold_or_removal |= not order.is_eviction
        if not order.signal:
            return
        self._is_stopping, self._is_eviction = True, order.is_eviction
        child, attempt = self._child, self._attempt
        if attempt and self._container and not child and not attempt.gate.acquire(blocking=False):
            self._stop_after_launch = order
            self._whole.deadline = trio.current_time() + _LAUNCH_PATIENCE_S
        elif child and not child.has_exited():
            self._was_signalled = True
            child.send_signal(order.signal)
            self.freeze(False)
        elif not self._has_exited():
            self._whole.cancel()

    def kill(self, is_hold_or_removal: bool) -> None:
        self._is_stopping = True
        self._is_hold_or_removal |= is_hold_or_removal
        self._watch.end_helper_grace()
        is_finished = self._has_exited() and not self._was_signalled
        # A job that has just finished by itself keeps its result, if it can be had soon.
        if is_finished and (is_hold_or_removal or not self._staging):
            self._whole.deadline = trio.current_time() + _DELIVERY_PATIENCE_S
        else:
            self._whole.cancel()

    def freeze(self, frozen: bool) -> None:
        self._watch.freeze(frozen)

    async def read_output(self, request: ReadOutput) -> None:
        is_final = self._is_output_final
        answer = await self._read(request, _READ_PATIENCE_S)
        answer.is_final = is_final
        self._followers.note(request, answer)
        self._shop.post(answer)

    def write_input(self, part: WriteInput) -> None:
        if self._attempt and (pipe := self._attempt.input_pipe):
            self._shop.post(pipe.write(part))
        else:
            self._shop.post(OutputRead(part.run, part.request, problem="the job takes no input just now."))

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
                report.outcome, report.reason = RunOutcome.FAILED, hold.reason
                report.hold_code, report.hold_subcode = hold.code, hold.subcode
                if hold.is_full_disk and self._staging and not isinstance(hold, ShadowHoldError):
                    await self._give_up_for_lack_of_room()
            except RunUnwantedError:
                report.outcome, report.reason = RunOutcome.LOST, "The schedd no longer wants this run."
            except Exception as error:
                log.exception("job_lost", job=self._start.job_id)
                report.outcome, report.reason = RunOutcome.LOST, f"The starter could not run the job: {error}"
                await trio.sleep(_HOST_FAULT_PAUSE_S)
        await self._end_container()
        with trio.move_on_after(_TAIL_PATIENCE_S), contextlib.suppress(HoldError):
            await self._finish_output()
        self._is_output_final = True
        if self._is_announced and failure_report.wants_tail(self._start.job, report):
            await self._read_tail()
        if report.hold_code:
            report.reason = failure_report.hold_reason(self._start.job, report)
        is_hold_or_removal = (
            self._is_hold_or_removal or self._is_over_limit or report.outcome is RunOutcome.FAILED
        )
        if self._staging and self._is_announced and is_hold_or_removal:
            await self._staging.return_standard_files()
        report.at = time.time()
        await self._followers.wait()
        await self._remove_folders()
        self._shop.post(Finished(report, self._is_over_limit))

    async def _remove_folders(self) -> None:
        for folder in self._temporary_folders:
            self._shop.folders.give_back(folder)
        if staging := self._staging:
            self._report.output_bytes = staging.output_bytes
            self._report.folders_left_behind = staging.folders_left_behind
            self._usage.disk_kib = await self._shop.threads.run(staging.sandbox.remove)

    def _take_temporary_folder(self) -> str:
        self._temporary_folders.append(self._shop.folders.take())
        return self._temporary_folders[-1]

    @property
    def _child(self) -> Child | None:
        return self._container.child if self._container else None

    def _has_exited(self) -> bool:
        if self._child:
            return self._child.has_exited()
        return self._report.exit_code is not None or self._report.exit_signal is not None

    async def _read_tail(self) -> None:
        if self._plan and self._plan.stderr:
            request = ReadOutput(
                self._start.run, 0, "stderr", -failure_report.TAIL_BYTES, failure_report.TAIL_BYTES
            )
            answer = await self._read(request, _TAIL_PATIENCE_S)
            self._report.stderr_tail = failure_report.tail_text(answer.data)

    async def _give_up_for_lack_of_room(self) -> None:
        """The job may fit elsewhere, or here later. The schedd holds it if this keeps happening."""
        slot = "" if self._start.slot is None else f" of {self._start.slot.string('Name')}"
        self._report.outcome = RunOutcome.LOST
        self._report.reason = f"The disk{slot} is full. {self._report.reason}"
        await trio.sleep(_HOST_FAULT_PAUSE_S)

    async def _check_room_after_failure(self, staging: FileTransfer) -> None:
        if await self._shop.threads.run(staging.sandbox.is_on_full_disk):
            reason = (
                "The job failed with no room left in its sandbox. Raise request_disk, or free some space."
            )
            raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.ENOSPC, reason)

    async def _prepare(self) -> LaunchPlan:
        shop, start = self._shop, self._start
        if kind := image_kind(start.job):
            self._engine = await shop.threads.run(
                JobContainer, start, kind, shop.runtimes, shop.home, self._limit_kib
            )
            self._limit_kib = self._engine.limit_kib
        if start.transfer:
            scratch = shop.folders.name_sandbox()
            self._staging = FileTransfer(start, scratch, shop.shadow, shop.threads, shop.transfer_settings)
            await self._staging.fetch_inputs()
        else:
            scratch = self._take_temporary_folder()
            write_ads(start, scratch)
        plan = make_plan(start, scratch, shop.surroundings)
        self._direct_files = DirectFiles(start, plan, shop.surroundings.local)
        if self._engine is None:
            return plan
        share = shop.cpu.share_for(start.slot)
        return self._engine.wrap(plan, shop.surroundings, share, self._take_temporary_folder())

    async def _live(self) -> None:
        self._plan = plan = await self._prepare()
        is_restart = False
        while True:
            await self._run_process(plan, is_restart)
            if not await self._follow_exit():
                return
            is_restart = True

    async def _run_process(self, plan: LaunchPlan, is_restart: bool) -> None:
        shop, staging, job = self._shop, self._staging, self._start.job
        self._report.exit_code = self._report.exit_signal = None
        if self._engine:
            self._engine.prepare()
        self._container = container = shop.containers.create(
            self._limit_kib, shop.cpu.share_for(self._start.slot)
        )
        # A job that resumes from a checkpoint goes on with the output that it had.
        keep_output = is_restart or staging is not None or job.integer("NumCkpts") > 0
        self._attempt = attempt = ProgramStart(container, keep_output)
        if job.boolean("InputFromClient"):
            attempt.input_pipe = InputPipe()
        child, has_exited = await shop.threads.run(self._launch, plan, attempt)
        self._announce(child)
        if self._stop_after_launch:
            self._whole.deadline = math.inf
            self.ask_to_stop(self._stop_after_launch)
        if not has_exited:
            await self._watch.until_exit(MonitoredJob(child, container, self._engine, staging, self._usage))
        # All processes in an image end with its first, so only the runtime's own could be left.
        if not (self._engine or container.end_if_empty()):
            await self._watch.until_helpers_end(container)
        await self._end_container()
        await self._finish_output()

    def _launch(self, plan: LaunchPlan, attempt: ProgramStart) -> tuple[Child, bool]:
        """Start the job, in a thread. Return its process, and whether it exited within `_LINGER_S`.

        A tiny job's start and end then travel, and are committed, as one.
        """
        if self._direct_files:
            self._direct_files.prepare()
        child = launch(self._start.job, plan, attempt)
        return child, child.has_exited(within_s=_LINGER_S)

    async def _finish_output(self) -> None:
        pipes = self._attempt.output_pipes if self._attempt else []
        while pipes:
            await self._shop.threads.run(pipes[-1].finish)
            pipes.pop()

    def _announce(self, child: Child) -> None:
        if not self._is_announced:
            self._is_announced = True
            input_bytes = self._staging.input_bytes if self._staging else 0
            self._shop.post(Started(RunStarted(self._start.run, child.started_at, child.pid, input_bytes)))

    async def _follow_exit(self) -> bool:
        """Save or deliver what the process left. True if it is to start again."""
        if self._is_over_limit:
            return False
        is_failure = has_failed(self._start.job, self._report.exit_code)
        if not self._was_signalled:
            await self._look_at_exit(is_failure)
        step = after_exit(self._start.job, self._report, self._was_signalled, self._is_eviction)
        is_final = step in (AfterExit.DELIVER, AfterExit.DELIVER_STREAMS)
        if self._staging and is_final:
            if is_failure:
                await self._check_room_after_failure(self._staging)
            await self._staging.send_outputs(step is AfterExit.DELIVER_STREAMS, is_success=not is_failure)
        elif self._staging:
            await self._staging.send_streams()
            if step is not AfterExit.STOP:
                await self._staging.send_checkpoint()
        if is_final:
            if not is_failure and self._direct_files and self._direct_files.has_outputs:
                await self._shop.threads.run(self._direct_files.check_outputs)
            self._report.outcome = RunOutcome.EXITED
        elif step in (AfterExit.CHECKPOINT_AND_RESTART, AfterExit.CHECKPOINT_AND_STOP):
            self._shop.post(Checkpointed(self._start.run))
        return step is AfterExit.CHECKPOINT_AND_RESTART and not self._is_stopping

    async def _look_at_exit(self, is_failure: bool) -> None:
        if delay_s := self._shop.delay_for_report_s(is_failure):
            await trio.sleep(delay_s)
        if is_failure and self._engine:
            await self._read_tail()
            self._engine.check_that_it_ran(self._report)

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
        self._usage = self._report.usage = with_reading(self._usage, reading)
        if container.ending:
            self._report.exit_code, self._report.exit_signal = container.ending.code, container.ending.signal
        # A success stands whatever its peak was, unless part of the job was killed on the way.
        is_success = not (self._was_signalled or has_failed(self._start.job, self._report.exit_code))
        was_killed_for_memory |= reading.was_killed_for_memory
        self._is_over_limit = was_killed_for_memory or (reading.is_over_limit and not is_success)
        self._container = None
        container.release()
        if self._attempt and (pipe := self._attempt.input_pipe):
            self._attempt.input_pipe = None
            pipe.close()

    async def _remove_from_engine(self) -> bool:
        """Gives whether the engine killed the job for its memory."""
        if self._engine is None:
            return False
        with trio.CancelScope(shield=True):
            return await self._shop.threads.run(self._engine.remove)
        return False
