"""The steps of a run that need no event loop. The slot's thread and the run's Execution both take them."""

from __future__ import annotations

import time

from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.shells import PLACEHOLDER
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.daemons.starter import memory_limits
from pybatchd.daemons.starter.events import Finished
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.direct_files import DirectFiles
from pybatchd.daemons.starter.execution.launch import ProgramStart, launch
from pybatchd.daemons.starter.execution.monitor import add_reading
from pybatchd.daemons.starter.execution.scratch_folders import TemporaryFolder
from pybatchd.daemons.starter.plan.launch_options import launch_options
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan, make_plan
from pybatchd.daemons.starter.runs import StarterRun
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer
from pybatchd.daemons.starter.streams.input_pipe import InputPipe


class ActiveRun:
    """What a run holds while it has its slot: its folders, its processes and its report so far."""

    def __init__(self, run: StarterRun, context: ExecutionContext) -> None:
        self.run = run
        self.spec = run.spec()
        self.report = RunEnded(run.name, RunOutcome.STOPPED, 0.0)
        self.options = launch_options(self.spec, context.cpu)
        self.limit_kib = self.spec.shared(
            memory_limits, ("MemoryIsDefault",), memory_limits.limit_kib, self.spec
        )
        self.is_over_limit = False
        self.transfer: FileTransfer | None = None
        # Whether the slot's thread has filled the sandbox from the bundle's joint transfer.
        self.has_inputs = False
        self.plan: LaunchPlan | None = None
        self.direct_files: DirectFiles | None = None
        self.program: ProgramStart | None = None
        self.family: ProcessFamily | None = None
        # What went wrong in the slot's thread. The Execution raises it.
        self.error: Exception | None = None
        self._context = context
        self._temporary_folders: list[TemporaryFolder] = []

    @property
    def child(self) -> Child | None:
        return self.family.child if self.family else None

    @property
    def has_failed(self) -> bool:
        return self.report.exit_code != self.options.success_code

    def take_temporary_folder(self) -> TemporaryFolder:
        self._temporary_folders.append(self._context.folders.take())
        return self._temporary_folders[-1]

    def make_transfer(self, sandbox: str) -> FileTransfer:
        self.transfer = FileTransfer(self.spec, sandbox, self._context)
        return self.transfer

    def make_plan(self) -> LaunchPlan:
        """Work out how to start the job. A job without a sandbox gets its temporary folder here."""
        if self.transfer:
            scratch = self.transfer.sandbox.path
        else:
            folder = self.take_temporary_folder()
            folder.write_ads(self.spec)
            scratch = folder.path
        plan = make_plan(self.spec, scratch, self._context.host)
        if self.options.is_placeholder and not self.options.image:
            plan = plan._replace(arguments=PLACEHOLDER)
        self.plan = plan
        self.direct_files = DirectFiles(self.spec, plan, self._context.host.local)
        return plan

    def prepare_program(self, is_restart: bool, keeps_thread: bool = False) -> None:
        """Make the process family and the pipes for one start of the program."""
        options, context = self.options, self._context
        self.report.exit_code = self.report.exit_signal = None
        self.family = context.tracker.create(self.limit_kib, options.cpu_share)
        # A job that resumes from a checkpoint appends to its earlier output.
        keeps_output = is_restart or self.transfer is not None or options.has_checkpoint
        self.program = ProgramStart(self.family, keeps_output, keeps_thread)
        if options.takes_input_from_client or options.is_placeholder:
            self.program.input_pipe = InputPipe()
        if not is_restart:
            context.journal.note_start(self.run.bundle, self.spec.run)

    def launch(self) -> Child:
        """Start the program. A hung mount can block this for ever."""
        assert self.plan and self.program and self.direct_files
        self.direct_files.prepare()
        return launch(self.options, self.plan, self.program)

    def release_family(self, was_signalled: bool, was_killed_for_memory: bool = False) -> None:
        """Record the exit status and the usage of a family that has no process left, and release it."""
        family, report = self.family, self.report
        assert family
        reading = family.final_reading()
        report.usage = add_reading(report.usage, reading)
        if family.child:
            report.started_at = report.started_at or family.child.started_at
        if ending := family.ending:
            report.exit_code, report.exit_signal = ending.code, ending.signal
        # A successful job is not held for its peak memory, unless one of its processes was killed for it.
        self.is_over_limit = (
            was_killed_for_memory
            or reading.was_killed_for_memory
            or (reading.is_over_limit and (was_signalled or self.has_failed))
        )
        self.family = None
        family.release()
        if self.program and (pipe := self.program.input_pipe):
            self.program.input_pipe = None
            pipe.close()

    def give_back_folders(self) -> None:
        while self._temporary_folders:
            self._context.folders.give_back(self._temporary_folders.pop())

    def finish(self) -> Finished:
        """Complete the report, and write it into the journal if the job ended by itself."""
        report = self.report
        report.at = report.at or time.time()
        if transfer := self.transfer:
            report.input_bytes, report.output_bytes = transfer.input_bytes, transfer.output_bytes
            report.folders_left_behind = transfer.folders_left_behind
        # Only the core knows why a run was cut short, so the next starter reports such a run as lost.
        if report.outcome is not RunOutcome.STOPPED:
            self._context.journal.note_result(self.run.bundle, report)
        child = self.program.family.child if self.program else None
        return Finished(report, self.is_over_limit, child.pid if child else 0)
