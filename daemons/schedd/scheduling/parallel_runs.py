"""Turns the reports of a parallel job's nodes into those of one run, and starts and ends the nodes together.

No program starts until every node is ready. The run is over when node 0 exits, or with WAIT_FOR_ALL when the
last node does, and as soon as any node fails or is interrupted. The other nodes are then stopped. Once all
have ended, the run has one result, to which the job's policy is applied.
"""

from __future__ import annotations

import ipaddress

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import starts_on_first_only
from pybatchd.common.protocol.messages.nodes import NodeOrder, NodeReady
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunUpdate, RunUsage, StopCause
from pybatchd.common.protocol.run_results import has_succeeded
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.actions import JobActions, own_grace
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.lifecycle.run_usage import Details, execute_details, exit_details
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import SUSPENDED
from pybatchd.daemons.schedd.model.run import Node, Run
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

# Ranks end at about the same time, so the others get this long to exit by themselves before their signal.
LINGER_S = 2.0


@attrs.define
class ParallelRuns:
    """Records each node's reports, and sends the nodes their orders."""

    _context: StepContext
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    _actions: JobActions
    # Until when the nodes of each run that is over may linger, by the run's name. A restart ends that time.
    _lingering: dict[str, tuple[Job, float]] = attrs.Factory(dict)

    def on_ready(self, job: Job, run: Run, node: Node, ready: NodeReady) -> None:
        if node.ready:
            self._send_orders(job, run, [node])
            return
        self._transaction.edit(job)
        node.ready = ready.replace(
            address=_checked(ready.address), schedd_address=_checked(ready.schedd_address)
        )
        self._send_orders(job, run, run.nodes)

    def on_started(self, job: Job, run: Run, node: Node, at: float, input_bytes: int) -> None:
        if not node.started_at:
            self._record_start(job, node, at, input_bytes)
            if node.number and starts_on_first_only(job.ad):
                self._send_orders(job, run, run.nodes[:1])

    def _record_start(self, job: Job, node: Node, at: float, input_bytes: int) -> None:
        self._transaction.edit(job)
        node.started_at, node.input_bytes = at or self._context.now.wall, input_bytes
        details = execute_details(node.bundle.executor, node.bundle.slot, node.bundle)
        self._logs.record(job, EventType.NODE_EXECUTE, {"Node": node.number, **details})

    def on_update(self, job: Job, node: Node, update: RunUpdate) -> None:
        self._transaction.edit(job)
        node.update = update

    def share_suspension(self, job: Job, run: Run) -> None:
        """Freeze the other nodes while a machine suspends one, or they would time out waiting for it.

        The suspended node gets no such order, so that it thaws, and says so, when its machine lets it.
        """
        live = [node for node in run.nodes if not node.result]
        suspended = {node.number for node in live if node.update and _is_by_policy(node.update)}
        for node in live:
            is_wanted = bool(suspended) and node.number not in suspended
            if is_wanted != bool(node.is_frozen_for_others):
                self._transaction.edit(job)
                node.is_frozen_for_others = is_wanted
                self._executors.send_orders(run, only=node.name)

    def whole_update(self, job: Job, run: Run) -> RunUpdate:
        """Sum up the nodes. A user's suspension shows once all are frozen, and a machine's once any is."""
        are_frozen = [bool(each.update and each.update.frozen) for each in run.nodes if not each.result]
        was_frozen = job.status is SUSPENDED
        frozen = all(are_frozen) if run.is_frozen_by_user and not was_frozen else any(are_frozen)
        checkpoints = min(each.update.checkpoints if each.update else 0 for each in run.nodes)
        freezes = run.freezes + (frozen and not was_frozen)
        is_for_desk = any(each.update.is_for_desk for each in run.nodes if each.update and not each.result)
        return RunUpdate(run.name, _usage(run), frozen, freezes, checkpoints, is_for_desk=is_for_desk)

    def on_ended(self, job: Job, run: Run, node: Node, ended: RunEnded) -> RunEnded | None:
        """Return the whole run's result if this was its last node."""
        if not node.started_at and (ended.started_at or ended.outcome is RunOutcome.EXITED):
            self._record_start(job, node, ended.started_at or ended.at, ended.input_bytes)
        self._executors.detach_node(job, node, ended)
        node.exited_at = self._context.now.wall - ended.since_exit_s
        if ended.outcome is RunOutcome.EXITED:
            self._logs.record(job, EventType.NODE_TERMINATED, _termination_details(node, ended))
        if run.ended_by is None and _ends_the_run(job.ad, node, ended):
            run.ended_by = node.number
            if ended.outcome is RunOutcome.EXITED:
                linger_s = 0.0 if starts_on_first_only(job.ad) else LINGER_S
                self._lingering[run.name] = job, self._context.now.steady + linger_s
        if not run.parts:
            self._lingering.pop(run.name, None)
            return self._result(job, run)
        if ended.outcome is not RunOutcome.EXITED and not run.stop:
            # A hold returns the other nodes' standard output, and an eviction saves their checkpoints.
            cause = StopCause.HOLD if ended.outcome is RunOutcome.FAILED else StopCause.VACATE
            self._actions.stop_run(job, cause, self._grace_s(job), _reason(node, ended))
        return None

    def settle(self) -> None:
        for name, (job, until) in list(self._lingering.items()):
            if self._context.now.steady < until:
                self._context.wake_by(until)
                continue
            del self._lingering[name]
            if job.run and job.run.name == name:
                self._send_orders(job, job.run, job.run.nodes)

    def _send_orders(self, job: Job, run: Run, nodes: list[Node]) -> None:
        """Send these nodes their present orders, if they have any."""
        reports = [node.ready for node in run.nodes if node.ready]
        if run.stop or len(reports) < len(run.nodes):
            return
        is_over = run.ended_by is not None and run.name not in self._lingering
        # mpirun must find all other nodes at work.
        first_waits = starts_on_first_only(job.ad) and not all(node.started_at for node in run.nodes[1:])
        addresses = _addresses(reports)
        attributes = ClassAd(
            {"MasterAddr": addresses[0], "MasterPort": reports[0].port, "NodeAddresses": ",".join(addresses)}
        )
        for node in nodes:
            if not node.result and (node.number or not first_waits):
                order = NodeOrder(node.name, attributes, self._grace_s(job) if is_over else None)
                self._executors.tell(node.bundle, order)

    def _grace_s(self, job: Job) -> float:
        return own_grace(job, self._context.settings.stop_grace_s)

    def _result(self, job: Job, run: Run) -> RunEnded:
        """Return the whole run's result."""
        results = {node.number: node.result for node in run.nodes if node.result}
        number = run.ended_by = _decisive_node(job, run, results)
        node, result, ad = run.nodes[number], results[number], self._transaction.edit(job)
        is_ordered = result.outcome is RunOutcome.STOPPED and run.stop and result.reason == run.stop.reason
        if not (is_ordered or has_succeeded(result, job.ad)):
            ad["FailedNode"] = number
        return result.replace(
            run=run.name,
            at=max(each.at for each in results.values()),
            usage=_usage(run),
            reason=result.reason if is_ordered else _reason(node, result),
            started_at=min((each.started_at for each in run.nodes if each.started_at), default=0.0),
            input_bytes=sum(each.input_bytes for each in run.nodes),
            output_bytes=sum(each.output_bytes for each in results.values()),
        )


def _is_by_policy(update: RunUpdate) -> bool:
    return update.frozen and update.is_by_policy


def _decisive_node(job: Job, run: Run, results: dict[int, RunEnded]) -> int:
    """Return the node whose result is the run's. An interruption outweighs an exit, which it may cause."""
    if results[first := run.ended_by or 0].outcome is not RunOutcome.EXITED:
        return first
    exited = [node for node in run.nodes if results[node.number].outcome is RunOutcome.EXITED]
    # A node that a user's hold or removal stopped after the run was over changes nothing.
    harmless = {RunOutcome.EXITED} | ({RunOutcome.STOPPED} if run.stop and not job.is_running else set())
    if interrupted := [number for number, result in results.items() if result.outcome not in harmless]:
        # The node that brought the stop about comes before those that obeyed it.
        return min(interrupted, key=lambda number: (not results[number].hold_code, results[number].at))
    # Reports come in the order in which the outputs arrive, but the first exit is the cause of the others.
    causes = [node for node in exited if _ends_the_run(job.ad, node, results[node.number])]
    return min(causes, key=lambda node: (node.exited_at, node.number != first)).number if causes else first


def _ends_the_run(job: ClassAd, node: Node, ended: RunEnded) -> bool:
    if not has_succeeded(ended, job):
        return True
    waits_for_all = job.string("ParallelShutdownPolicy").upper() == "WAIT_FOR_ALL"
    return node.number == 0 and (starts_on_first_only(job) or not waits_for_all)


def _reason(node: Node, ended: RunEnded) -> str:
    return ended.reason and f"Node {node.number} on {node.bundle.slot}: {ended.reason}"


def _usage(run: Run) -> RunUsage:
    """Add up the nodes' CPU time. Memory and disk are the largest node's, since requests are for one node."""
    reports = (node.result or node.update for node in run.nodes)
    usages = [report.usage for report in reports if report] or [RunUsage()]
    return RunUsage(
        sum(each.user_cpu_s for each in usages),
        sum(each.system_cpu_s for each in usages),
        max(each.memory_kib for each in usages),
        max(each.peak_memory_kib for each in usages),
        max(each.disk_kib for each in usages),
        sum(each.processes for each in usages),
    )


def _termination_details(node: Node, ended: RunEnded) -> Details:
    details: Details = {"Node": node.number, **exit_details(ended.exit_code, ended.exit_signal)}
    for span, prefix in (("Run", ""), ("Total", "Total")):
        details[f"{span}RemoteUserCpu"] = ended.usage.user_cpu_s
        details[f"{span}RemoteSysCpu"] = ended.usage.system_cpu_s
        details[f"{prefix}SentBytes"] = ended.output_bytes
        details[f"{prefix}ReceivedBytes"] = node.input_bytes
    return details


def _addresses(reports: list[NodeReady]) -> list[str]:
    """Return each node's address. A node on the submit host is reached where the others reach that host."""
    remote = next((each.schedd_address for each in reports if not _is_on_submit_host(each)), "")
    return [remote if remote and _is_on_submit_host(each) else each.address for each in reports]


def _checked(address: str) -> str:
    """Return the address if it is one. It comes from an execute host, and goes into the other nodes' jobs."""
    try:
        return str(ipaddress.ip_address(address.partition("%")[0]))
    except ValueError:
        return "127.0.0.1"


def _is_on_submit_host(node: NodeReady) -> bool:
    return node.address == node.schedd_address or ipaddress.ip_address(node.address).is_loopback
