"""The starter's real core, queues and journal, with modelled threads and processes.

A job's `Sim` attributes say how its process behaves.
"""

import errno

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.nodes import is_parallel, node_id, node_number
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.nodes import NodeOrder, NodeReady
from pybatchd.common.protocol.messages.runs import (
    FreezeRun,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    RunUsage,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.starter import events, memory_limits, orders
from pybatchd.daemons.starter.core import CoreSettings, StarterCore
from pybatchd.daemons.starter.exit_policy import AfterExit, after_exit
from simulation.dags import ManagerShell
from simulation.journal import SimulatedJournal
from simulation.network import Process

_TRANSFER_RETRY_S = 1.0
_POLL_S = 0.03
_KILLED, _ASKED = 9, 15


class StarterShell(Process):
    role = Role.STARTER

    def __init__(self, host, name):
        super().__init__(host, name)
        self.core = StarterCore(CoreSettings(update_interval_s=10, min_free_memory_kib=0))
        self.executions = {}
        # A new starter removes the sandboxes that an earlier one left.
        self.sandboxes = host.sandboxes[name] = set()
        self.journal = SimulatedJournal(host, name)
        for recovered in self.journal.recover():
            self.world.counts["recovered"] += 1
            self.core.recover(*recovered)

    @property
    def is_quiet(self):
        return self.core.is_quiet

    def send(self, peer, message):
        if isinstance(message, RunsEnded):
            self.world.counts["returned"] += len(message.returned)
        super().send(peer, message)

    def perform(self, order):
        if isinstance(order, orders.OpenBundle):
            self.journal.open(order.bundle)
        elif isinstance(order, orders.CloseBundle):
            self.journal.delete(order.bundle)
        elif isinstance(order, orders.ServeSlot):
            Execution(self, order.queue, order.first)
        elif execution := self.executions.get(order.run):
            execution.leave_thread()
            match order:
                case orders.AskToStop():
                    execution.ask_to_stop(order.is_eviction)
                case orders.Kill():
                    execution.kill()
                case NodeOrder():
                    execution.take_node_order(order)
                case FreezeRun():
                    execution.freeze(order.frozen)
                case _:
                    super().perform(order)

    def die(self, is_silent=False):
        super().die(is_silent)
        self.journal.close()
        for execution in self.executions.values():
            execution.end_process(signal=_KILLED)


class Execution:
    """One run, from its inputs to its last process.

    As in the product, a run begins in its slot's thread, which tells the core nothing and passes the slot on
    itself. A run that lasts, gets an order or ends unusually leaves the thread, and then posts events.
    """

    def __init__(self, starter, queue, run):
        self.starter, self.run, self.world = starter, run, starter.world
        self.start = start = run.spec()
        self.submit_host, _ = self.world.addresses.get(start.schedd_address, (starter.host, ""))
        self.job = f"{self.submit_host}#{start.job_id}"
        self.node = node_id(self.job, node_number(start.job))
        self._node_order = None
        self.has_process = self.is_killed = False
        # Each run gets a unique CPU time, so the job's ad shows which run's result was accepted.
        usage = RunUsage(user_cpu_s=float(next(self.world.numbers)), processes=1)
        self.report = RunEnded(start.run, RunOutcome.STOPPED, 0.0, usage)
        self._queue = queue
        self._is_in_thread = not (is_parallel(start.job) or (start.transfer and self.world.happens(0.3)))
        self._manager = None
        limit_kib = memory_limits.limit_kib(start)
        self._outgrows = limit_kib is not None and start.job.integer("SimMemory") * 1024 > limit_kib
        self._is_over = self._was_signalled = self._is_frozen = self._is_work_done = False
        starter.executions[start.run] = self
        self.world.auditor.launched(self)
        starter.after(self.world.span(0.001, 0.01 if self.world.is_fast else 0.2), self._prepare)

    def __str__(self):
        return f"run {self.start.run} on {self.starter}"

    @property
    def holds_lease(self):
        """Whether the run's lease lasts, or its starter has been paused and could not act on its end."""
        if not self.has_process or self.is_killed:
            return False
        ends_at = self.run.bundle.lease_ends_at
        return self.starter.host.now().steady < ends_at or self.starter.stepped_at > ends_at

    def leave_thread(self):
        if self._is_in_thread:
            self._is_in_thread = False
            if self.report.started_at:
                self._post_start()

    def ask_to_stop(self, is_eviction):
        if self.has_process:
            self._was_signalled = True
            self.freeze(False)
            if not self.start.job.get("SimIgnoresSignals"):
                self.starter.after(self.world.span(0.001, 3), self.exit, None, _ASKED)
        elif not (self._has_exited and is_eviction):
            self.kill()

    def take_node_order(self, order):
        earlier, self._node_order = self._node_order, order
        if earlier is None and not self.is_killed:
            self._spawn()
        if order.ends_within_s is not None:
            self.freeze(False)
            is_deaf = self.start.job.get("SimIgnoresSignals")
            self.starter.after(order.ends_within_s if is_deaf else 0.01, self.exit, None, _ASKED)

    def kill(self):
        if self.start.transfer or not self._has_exited:
            self.is_killed = True
            self.starter.after(self.world.span(0.001, 0.05), self._finish, RunOutcome.STOPPED)

    def freeze(self, frozen):
        if self.has_process and frozen != self._is_frozen:
            self.starter.post(events.FreezeApplied(self.start.run, frozen))
        self._is_frozen = frozen
        if self._manager:
            self._manager.is_paused = frozen
            self.world.unblock()
        elif self._is_work_done and not frozen:
            self.starter.after(0.1, self._work_done)

    def exit(self, code, signal=None):
        if not self.has_process or self.is_killed:
            return
        self.end_process(code, signal)
        self.world.on_critical_moment([self.starter.host, self.submit_host], self.job)
        if after_exit(self.start.job, self.report, self._was_signalled, False) is AfterExit.STOP:
            self._finish(RunOutcome.STOPPED)
        elif self._is_in_thread and not self.start.transfer and self.world.happens(0.9):
            self._finish(RunOutcome.EXITED)
        else:
            if self._is_in_thread and self.start.transfer and not self.run.is_announced:
                # The next run gets the slot while this one's outputs travel.
                self._is_in_thread = False
                self._pass_slot(self.report.replace(outcome=RunOutcome.EXITED), None)
            self.leave_thread()
            self.starter.after(0.001, self._transfer, lambda: self._finish(RunOutcome.EXITED))

    def end_process(self, code=None, signal=None):
        if self.has_process:
            self.has_process = False
            self.report.exit_code, self.report.exit_signal = code, signal
            if self._manager:
                self._manager.die()

    @property
    def _has_exited(self):
        return self.report.exit_code is not None or self.report.exit_signal is not None

    def _prepare(self):
        if self.is_killed:
            return
        if self.start.transfer and self.starter.host.is_disk_full:
            report = self.report
            report.hold_code, report.hold_subcode = int(HoldCode.TRANSFER_INPUT_ERROR), errno.ENOSPC
            report.reason = "no room for the sandbox"
            self._finish(RunOutcome.LOST)
            return
        if self.start.transfer:
            self.starter.sandboxes.add(self.start.run)
        self._transfer(self._wait_for_other_nodes if is_parallel(self.start.job) else self._spawn)

    def _wait_for_other_nodes(self):
        self.world.auditor.parallel.ready(self)
        self.starter.post(NodeReady(self.start.run, "192.0.2.1", "192.0.2.2", 29500))
        self.world.on_critical_moment([self.starter.host, self.submit_host], self.job)

    def _transfer(self, then):
        """Move files once the schedd, asked by the shadow, has said that the run is current."""
        is_answered = False

        def on_answer(is_wanted):
            if is_wanted and self._has_exited:
                self.submit_host.disk.outputs[self.node] = self
            self.starter.after(0.01, take_answer, is_wanted)

        def take_answer(is_wanted):
            nonlocal is_answered
            if not (is_answered or self.is_killed):
                is_answered = True
                if is_wanted:
                    then()
                else:
                    self._finish(RunOutcome.LOST)

        def ask():
            if not (is_answered or self.is_killed):
                if shadow := self._reachable_shadow():
                    (shadow.check if self.run.is_announced else shadow.check_in_bundle)(self.start, on_answer)
                self.starter.after(_TRANSFER_RETRY_S, ask)

        if self.start.transfer:
            ask()
        else:
            take_answer(True)

    def _reachable_shadow(self):
        here, there = self.starter.host, self.submit_host
        shadow = there.processes.get(worker_name("shadow", self.start.user, self.world.is_system_pool))
        return shadow if shadow and shadow.can_run and here.reaches(there) and there.reaches(here) else None

    def _spawn(self):
        job, starter = self.start.job, self.starter
        if job.get("SimMayNotStart") and self.world.is_stormy:
            self.report.hold_code, self.report.reason = int(HoldCode.FAILED_TO_CREATE_PROCESS), "no such file"
            self._finish(RunOutcome.FAILED)
            return
        starter.journal.note_start(self.run.bundle, self.start.run)
        self.has_process, self.report.started_at = True, starter.host.now().wall
        self.world.auditor.spawned(self)
        self.world.counts["bundled"] += not self.run.bundle.start.is_announced
        if self._is_in_thread:
            starter.after(_POLL_S, self._poll)
        else:
            self._post_start()
        if "SimDag" in job:
            self._manager = ManagerShell(self)
        elif self._outgrows:
            self.world.counts["outgrown"] += 1
            starter.after(job["SimSeconds"] / 2, self._measure)
        elif starter.host.is_broken and self.start.slot:
            starter.after(0.005, self.exit, 1)
        else:
            straggles = self.world.happens(job.number("SimStragglerRate"))
            starter.after(self.world.span(0.1, 3) if straggles else job["SimSeconds"], self._work_done)
            starter.after(0.6, self._measure)
        is_frozen, self._is_frozen = self._is_frozen, False
        if is_frozen:
            self.freeze(True)
        self.world.on_critical_moment([self.starter.host, self.submit_host], self.job)

    def _post_start(self):
        self.starter.post(RunStarted(self.start.run, self.report.started_at, pid=1))

    def _poll(self):
        if self.run.is_announced and not self._is_over:
            self.leave_thread()
        elif self._is_in_thread and self.has_process:
            self.starter.after(_POLL_S, self._poll)

    def _measure(self):
        if self.has_process:
            self.leave_thread()
            self.starter.post(events.Measured(self.start.run, RunUsage(processes=1), self._outgrows, 2**30))

    def _work_done(self):
        self._is_work_done = True
        if not self._is_frozen:
            self.exit(int(self.world.happens(self.start.job.get("SimFailureRate") or 0)))

    def _finish(self, outcome):
        if not self._is_over:
            self._is_over = True
            self.end_process(signal=_KILLED)
            self.report.outcome, self.report.at = outcome, self.starter.host.now().wall
            self.starter.sandboxes.discard(self.start.run)
            del self.starter.executions[self.start.run]
            if outcome is not RunOutcome.STOPPED:
                self.starter.journal.note_result(self.run.bundle, self.report)
            if self._is_in_thread and outcome is RunOutcome.EXITED:
                self._pass_slot(self.report, events.Finished(self.report, pid=1))
            else:
                self.leave_thread()
                self.starter.post(events.Finished(self.report))

    def _pass_slot(self, report, finished):
        following = self._queue.pass_slot(report, finished, self.starter.host.now().steady)
        if following:
            Execution(self.starter, self._queue, following)
        if following is None or following.bundle is not self.run.bundle or self.run.is_announced:
            self.starter.post(events.SlotProgress(self.start.bundle))
