"""Runs a claim's short jobs in one thread, one after another, without waking the event loop.

The thread prepares a run, starts it, waits for it, and asks the queue for the next. Whenever a run needs more
than that, the thread hands it over to an Execution on the event loop and ends. A run needs more if it is
announced and lasts, if it gets an order, if it has a container, or if its end involves more than a report.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

import trio

from pybatchd.common.job.images import image_kind
from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.daemons.starter.events import SlotProgress
from pybatchd.daemons.starter.execution import failure_report
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.execution import LINGER_S, Execution
from pybatchd.daemons.starter.execution.tailing import read_output
from pybatchd.daemons.starter.exit_policy import asks_for_checkpoint, has_failed
from pybatchd.daemons.starter.orders import ServeSlot

# While a job runs, the thread looks this often whether it is announced or over its memory limit.
_POLL_S = 0.03


class SlotRunner:
    """Carries out one ServeSlot order. `execute` is given the Execution of a run that is handed over."""

    def __init__(
        self, order: ServeSlot, context: ExecutionContext, execute: Callable[[Execution], None]
    ) -> None:
        self._queue = order.queue
        self._context = context
        self._execute = execute
        self._token = trio.lowlevel.current_trio_token()
        self._thread_returned = trio.Event()
        # The thread holds the lock except while it waits for the job or touches the user's files.
        self._lock = threading.Lock()
        # This is None once the thread may no longer touch any run.
        self._active: ActiveRun | None = ActiveRun(order.first, context)

    async def serve(self) -> None:
        await self._context.slot_threads.run(self._run_jobs)
        self._thread_returned.set()
        if self._active:
            self.hand_over(self._active.spec.run)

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
        self._execute(Execution(active, self._context, self._thread_returned))

    def _run_jobs(self) -> None:
        while active := self._active:
            try:
                if not self._run_job(active):
                    return
            except Exception as error:
                active.error = error
                return

    def _run_job(self, active: ActiveRun) -> bool:
        """Run one job and pass the slot on. Return False if the run is left for an Execution."""
        with self._lock:
            if self._active is not active or not self._prepare(active):
                return False
        child = active.launch()
        if not self._wait_for_exit(active, child):
            return False
        with self._lock:
            if self._active is not active or not self._end_processes(active):
                return False
        self._finish_files(active)
        with self._lock:
            if self._active is not active:
                return False
            active.report.outcome = RunOutcome.EXITED
            active.give_back_folders()
            following = self._queue.pass_slot(active.report, active.finish(child.pid), steady_time())
            self._active = ActiveRun(following, self._context) if following else None
        bundle = active.run.bundle
        if following is None or following.bundle is not bundle or active.run.is_announced:
            self._token.run_sync_soon(self._context.post, SlotProgress(bundle.start.bundle))
        return True

    def _prepare(self, active: ActiveRun) -> bool:
        if active.spec.transfer or image_kind(active.spec.job):
            return False
        active.find_memory_limit()
        active.make_plan()
        active.prepare_program(is_restart=False)
        return True

    def _wait_for_exit(self, active: ActiveRun, child: Child) -> bool:
        while not child.has_exited(within_s=LINGER_S if active.run.is_announced else _POLL_S):
            with self._lock:
                if self._active is not active or active.run.is_announced:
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
        is_failure = has_failed(active.spec.job, active.report.exit_code)
        is_delayed = self._context.delay_for_report_s(is_failure)
        return not (active.is_over_limit or is_delayed or asks_for_checkpoint(active.spec.job, active.report))

    def _finish_files(self, active: ActiveRun) -> None:
        """Look at the files that the job wrote. This can hang, and an Execution may safely do it again."""
        job, report, plan = active.spec.job, active.report, active.plan
        assert plan and active.program and active.direct_files
        for pipe in active.program.output_pipes[:]:
            pipe.finish()
        is_failure = has_failed(job, report.exit_code)
        if not is_failure and active.direct_files.has_outputs:
            active.direct_files.check_outputs()
        if plan.stderr and failure_report.may_be_held(job, is_failure):
            sandbox = active.transfer.sandbox.path if active.transfer else ""
            answer = read_output(failure_report.tail_request(report.run), plan, sandbox)
            report.stderr_tail = failure_report.tail_text(answer.data)
