"""Moves the small files of a bundle's jobs together, while the slot's thread goes on to the next job."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping
from typing import NamedTuple

import structlog
import trio

from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.common.protocol.messages.transfer import RunOutputs
from pybatchd.daemons.starter.execution import failure_report
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.runs import Bundle
from pybatchd.daemons.starter.sandbox.bundle_files import BundleFiles

log = structlog.get_logger()


class Undelivered(NamedTuple):
    """A run that has exited and left its slot, and whose outputs are in memory."""

    active: ActiveRun
    outputs: RunOutputs


class BundleTransfer:
    """The joint transfers of one bundle. Its runs get their inputs here once `is_fetched` is set."""

    def __init__(
        self,
        bundle: Bundle,
        context: ExecutionContext,
        previous: BundleTransfer | None,
        nursery: trio.Nursery,
    ) -> None:
        """Begin to fetch the inputs. `previous` belongs to the bundle that this one follows on its claim."""
        self.files: BundleFiles = BundleFiles(
            bundle.start, context.shadow, previous.files if previous else None
        )
        self.is_fetched = threading.Event()
        self._context = context
        self._nursery = nursery
        self._fetching = trio.CancelScope()
        # The scope of each run's delivery.
        self._scopes: dict[str, trio.CancelScope] = {}
        # The deliveries that are under way, for all bundles of the claim.
        self._under_way: set[trio.Event] = previous._under_way if previous else set()
        nursery.start_soon(self._fetch)

    def close(self) -> None:
        self._fetching.cancel()

    def cancel_delivery_of(self, run: str) -> None:
        if scope := self._scopes.get(run):
            scope.cancel()

    def deliver(self, runs: list[Undelivered]) -> None:
        """Begin to deliver the outputs. Each run's result is posted when that has ended."""
        scope, done = trio.CancelScope(), trio.Event()
        self._scopes |= {each.active.spec.run: scope for each in runs}
        self._under_way.add(done)
        # The core kills all runs of a bundle at once, and may have done so already.
        if any(each.active.run.state is RunState.KILLING for each in runs):
            scope.cancel()
        # The nursery is closed if the starter is ending.
        with contextlib.suppress(RuntimeError):
            self._nursery.start_soon(self._deliver, runs, scope, done)

    async def wait_for_deliveries(self) -> None:
        """Wait for the claim's earlier outputs, which a job may read or replace."""
        for done in list(self._under_way):
            await done.wait()

    async def _fetch(self) -> None:
        with self._fetching:
            await self.files.fetch()
            self.is_fetched.set()

    async def _deliver(self, runs: list[Undelivered], scope: trio.CancelScope, done: trio.Event) -> None:
        errors: Mapping[str, Exception] = {}
        with scope:
            try:
                errors = await self.files.deliver([each.outputs for each in runs])
            except Exception as error:
                log.exception("outputs_lost", jobs=len(runs))
                errors = {each.active.spec.run: error for each in runs}
        for active, _ in runs:
            report = active.report
            del self._scopes[report.run]
            if scope.cancelled_caught:
                report.outcome = RunOutcome.STOPPED
            elif problem := errors.get(report.run):
                failure_report.note_error(report, problem)
                if report.hold_code:
                    report.reason = failure_report.hold_reason(active.spec.job, report)
            self._context.post(active.finish())
        self._under_way.remove(done)
        done.set()
