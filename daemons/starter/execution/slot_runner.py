"""Runs a claim's short jobs in one thread, one after another, without waking the event loop.

The thread prepares a run, starts it, waits for it, and asks the queue for the next. Whenever a run needs more
than that, the thread hands it over to an Execution on the event loop and ends. A run needs more if it is
announced and lasts, if it gets an order, if it has a container, or if its end involves more than a report.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping

import trio

from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.common.protocol.messages.transfer import RunOutputs
from pybatchd.daemons.starter.events import SlotProgress
from pybatchd.daemons.starter.execution import failure_report
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.deliveries import BundleTransfer, Undelivered
from pybatchd.daemons.starter.execution.execution import LINGER_S, Execution
from pybatchd.daemons.starter.execution.tailing import read_output
from pybatchd.daemons.starter.exit_policy import AfterExit, after_exit, asks_for_checkpoint
from pybatchd.daemons.starter.orders import ServeSlot
from pybatchd.daemons.starter.sandbox.folder import Sandbox

# While a job runs, the thread looks this often whether it is announced or over its memory limit.
_POLL_S = 0.03


class SlotRunner:
    """Carries out one ServeSlot order. `execute` is given the Execution of a run that is handed over."""

    def __init__(
        self,
        order: ServeSlot,
        context: ExecutionContext,
        transfers: Mapping[str, BundleTransfer],
        execute: Callable[[Execution], None],
    ) -> None:
        self._queue = order.queue
        self._context = context
        self._transfers = transfers
        self._execute = execute
        self._sandbox = ""
        # The last job's emptied sandbox, which the next job takes over.
        self._spare: Sandbox | None = None
        # The runs of the present bundle whose outputs wait to travel together.
        self._undelivered: list[Undelivered] = []
        # A bundle that is over, and that the core will hear of once the next job has started.
        self._ended_bundle = ""
        self._token = trio.lowlevel.current_trio_token()
        self._thread_returned = trio.Event()
        # The thread holds the lock except while it waits for the job or touches the user's files.
        self._lock = threading.Lock()
        # This is None once the thread may no longer touch any run.
        self._active: ActiveRun | None = ActiveRun(order.first, context)

    async def serve(self) -> None:
        try:
            await self._context.slot_threads.run(self._run_jobs)
        except trio.Cancelled:
            # The starter is ending and kills its jobs. The thread must not take that for a job's own result.
            with self._lock:
                self._active = None
            raise
        self._thread_returned.set()
        if self._active:
            self.hand_over(self._active.spec.run)

    def hand_over_if_in_the_way(self) -> None:
        """Hand over an announced run that holds up earlier runs' outputs, since its launch may hang."""
        if self._undelivered and (current := self._queue.current) and current.is_announced:
            self.hand_over(current.name)

    def hand_over(self, name: str) -> None:
        """Give this run to an Execution if the thread has it, even if the thread is hanging."""
        current = self._queue.current
        if current is None or current.name != name:
            return
        with self._lock:
            active = self._active
            if active is None or active.spec.run != name:
                return
            self._active = None
            undelivered, self._undelivered = self._undelivered, []
        transfer = self._transfers.get(active.spec.bundle)
        if transfer and undelivered:
            transfer.deliver(undelivered)
        self._execute(Execution(active, self._context, self._thread_returned, transfer))

    def _run_jobs(self) -> None:
        while active := self._active:
            try:
                if not self._run_job(active):
                    break
            except Exception as error:
                active.error = error
                break
        self._report_progress()
        if self._spare:
            self._spare.remove()
        # Without a run, the thread stays in its empty cgroup, which the next bundle then gets for free.
        if active:
            self._context.tracker.release_thread()
            for pipe in active.program.output_pipes[:] if active.program else ():
                pipe.start()

    def _report_progress(self) -> None:
        """Wake the core. If a start hangs before this, the core still looks after ANNOUNCE_AFTER_S."""
        if self._ended_bundle:
            self._token.run_sync_soon(self._context.post, SlotProgress(self._ended_bundle))
            self._ended_bundle = ""

    def _run_job(self, active: ActiveRun) -> bool:
        """Run one job and pass the slot on. Return False if the run is left for an Execution."""
        joint = self._wait_for_inputs(active) if active.spec.transfer else None
        with self._lock:
            if self._active is not active or not self._prepare(active, joint):
                return False
        child = active.launch()
        self._report_progress()
        if not self._wait_for_exit(active, child):
            return False
        with self._lock:
            if self._active is not active or not self._end_processes(active):
                return False
        if active.program and not all(pipe.copy_if_closed() for pipe in active.program.output_pipes[:]):
            return False
        self._finish_files(active)
        outputs = self._pack(active) if joint else None
        if joint and outputs is None:
            return False
        with self._lock:
            if self._active is not active:
                return False
            active.report.outcome = RunOutcome.EXITED
            active.give_back_folders()
            if active.transfer and outputs is not None:
                sandbox = active.transfer.sandbox
                active.report.at, active.report.usage.disk_kib = time.time(), sandbox.empty()
                self._spare = sandbox if sandbox.is_spare else None
                self._undelivered.append(Undelivered(active, outputs))
            finished = None if joint else active.finish()
            following = self._queue.pass_slot(active.report, finished, steady_time())
            self._active = ActiveRun(following, self._context) if following else None
            if following is None or following.bundle is not active.run.bundle or active.run.is_announced:
                self._ended_bundle = active.spec.bundle
                if joint:
                    self._token.run_sync_soon(joint.deliver, self._undelivered)
                    self._undelivered = []
                    self._report_progress()
        return True

    def _wait_for_inputs(self, active: ActiveRun) -> BundleTransfer | None:
        """Return the bundle's transfer once it has its inputs, or None if the run should not wait longer."""
        while self._active is active:
            # The thread can reach a new bundle just before the shell has opened it.
            joint = self._transfers.get(active.spec.bundle)
            if joint is None:
                time.sleep(LINGER_S)
            elif joint.is_fetched.wait(_POLL_S):
                return joint
            elif active.run.is_announced:
                break
        return None

    def _prepare(self, active: ActiveRun, joint: BundleTransfer | None) -> bool:
        if joint:
            # The jobs' environment holds the sandbox's path, and can be reused if that stays the same.
            if not self._spare and (not self._sandbox or os.path.lexists(self._sandbox)):
                self._sandbox = self._context.folders.new_sandbox_path()
            transfer = active.make_transfer(self._sandbox)
            if self._spare:
                transfer.sandbox.take_over(self._spare)
                self._spare = None
            active.has_inputs = joint.files.fill(transfer)
            if transfer.has_streams:
                return False
        if (active.spec.transfer and not active.has_inputs) or active.options.image:
            return False
        if active.run.is_announced and is_parallel(active.spec.job):
            return False
        active.make_plan()
        active.prepare_program(is_restart=False, keeps_thread=True)
        return True

    def _wait_for_exit(self, active: ActiveRun, child: Child) -> bool:
        while not child.has_exited(within_s=LINGER_S if active.run.is_announced else _POLL_S):
            with self._lock:
                if self._active is not active or active.run.is_announced:
                    return False
                if active.program and active.program.output_pipes:
                    return False
                if active.limit_kib and active.family and active.family.measure().is_over_limit:
                    return False
        return True

    def _end_processes(self, active: ActiveRun) -> bool:
        """Record the exit. Return False if the job left processes, or its exit is not simply its result."""
        assert active.family
        if not active.family.end_if_empty():
            return False
        active.release_family(was_signalled=False)
        is_checkpoint = active.options.may_checkpoint and asks_for_checkpoint(active.spec.job, active.report)
        return not (
            active.is_over_limit or is_checkpoint or self._context.delay_for_report_s(active.has_failed)
        )

    def _pack(self, active: ActiveRun) -> RunOutputs | None:
        """Read the job's outputs into memory. Return None if they need a transfer of their own."""
        assert active.transfer
        is_failure = active.has_failed
        if active.run.is_announced or (is_failure and active.transfer.sandbox.is_on_full_disk()):
            return None
        step = after_exit(active.spec.job, active.report, was_signalled=False, is_eviction=False)
        return active.transfer.pack_outputs(step is AfterExit.DELIVER_STREAMS, not is_failure)

    def _finish_files(self, active: ActiveRun) -> None:
        """Look at the files that the job wrote. This can hang, and an Execution may safely do it again."""
        job, report, plan = active.spec.job, active.report, active.plan
        assert plan and active.program and active.direct_files
        for pipe in active.program.output_pipes[:]:
            pipe.finish()
        is_failure = active.has_failed
        if not is_failure and active.direct_files.has_outputs:
            active.direct_files.check_outputs()
        if plan.stderr and failure_report.may_be_held(job, is_failure):
            sandbox = active.transfer.sandbox.path if active.transfer else ""
            answer = read_output(failure_report.TAIL_REQUEST, plan, sandbox)
            report.stderr_tail = failure_report.tail_text(answer.data)
