"""The manager's I/O: reading its own job, the main loop around the core, and the final report."""

from __future__ import annotations

import gc
import os
from typing import Never, TypeVar

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.dag_nodes import DagNodesStored
from pybatchd.common.protocol.messages.queue import (
    Acted,
    Action,
    ActOnJobs,
    EditJobs,
    JobPage,
    QueryJobs,
    Selection,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.dagman.core import DagManager, ReportEvents, Warn, WriteRescue
from pybatchd.daemons.dagman.job_maker import JobMaker
from pybatchd.daemons.dagman.out_file import OutFile
from pybatchd.daemons.dagman.outputs import Outputs
from pybatchd.daemons.dagman.plan import DamagedPlanError, load_plan
from pybatchd.daemons.dagman.status_attributes import job_attributes
from pybatchd.daemons.dagman.workflow import EXIT_FAILED, DagStatus, Workflow
from pybatchd.daemons.runtime.daemon import Daemon, now
from pybatchd.daemons.runtime.loop import EventLoop
from pybatchd.daemons.runtime.net.link import LinkClosedError

_RETRY_PAUSE_S = 0.2
_HALT_LOOK_INTERVAL_S = 1.0

_Answer = TypeVar("_Answer", bound=Message)


async def manage(daemon: Daemon, cluster: int, options: DagOptions, out: OutFile) -> int | None:
    """Run the DAG. Return its exit code, or None if the manager should be started again."""
    own = Selection([str(cluster)])
    jobs = await _query(daemon, QueryJobs(own))
    if not jobs:
        out.say(f"ERROR: job {cluster}.0 is not in the queue.")
        return EXIT_FAILED
    try:
        plan = load_plan(daemon.home, jobs[0], options, daemon.config)
    except DamagedPlanError as error:
        out.say(f"ERROR: {error}")
        if jobs[0].integer("JobStatus") == JobStatus.REMOVED:
            return EXIT_FAILED
        await _ask(daemon, ActOnJobs(Action.HOLD, own, f"{error.problem} {error.remedy}"), Acted)
        return None
    except UserError as error:
        out.say(f"ERROR: {error}")
        await _ask(daemon, EditJobs(own, ClassAd({"DAG_Status": DagStatus.ERROR.value})), Acted)
        return EXIT_FAILED
    for notice in plan.warnings:
        out.warn(notice)
    origin = f", from the rescue file {plan.rescued_from}" if plan.rescued_from else ""
    out.say(f"{'Resuming' if plan.is_resumed else 'Running'} {options.dag}{origin}.")
    workflow = Workflow(plan.dag, plan.settings)
    outputs = Outputs(plan, workflow, out, jobs[0])
    maker = JobMaker(workflow, jobs[0], options, daemon.home, daemon.config, out.warn)
    core = DagManager(jobs[0], workflow, maker.describe, options.outfile_dir)
    # The graph lives as long as the process, so the garbage collector need not scan it.
    gc.freeze()
    await _run(daemon, core, workflow, maker, outputs, out, options.halt_file)
    core.reports.lose_contact()
    while core.reports.ready:
        await _ask(daemon, core.reports.take(), DagNodesStored)
        core.reports.confirm()
    # Without a rescue file the job must stay queued, since only the schedd then knows the progress.
    must_stay = outputs.is_rescue_missing and not workflow.is_removed
    final_attributes = job_attributes(workflow)
    final_attributes |= {} if must_stay else {"DAG_ExitCode": workflow.exit_code}
    await _ask(daemon, EditJobs(own, ClassAd(final_attributes)), Acted)
    outputs.conclude(core.reports, options.metrics_file)
    return None if must_stay else workflow.exit_code


async def _run(
    daemon: Daemon,
    core: DagManager,
    workflow: Workflow,
    maker: JobMaker,
    outputs: Outputs,
    out: OutFile,
    halt_file: str,
) -> None:
    loop: EventLoop[Never] = EventLoop()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(daemon.network.stay_linked, "schedd", loop.carry)
        wake_at = core.wake_at
        while not workflow.is_over:
            events = await loop.take(min(wake_at, now().steady + _HALT_LOOK_INTERVAL_S))
            _look_for_halt_file(core, halt_file, out)
            effects = core.step(events, now())
            # The rescue file is written first, and the logs only after the submits are sent.
            for effect in effects:
                if isinstance(effect, WriteRescue):
                    outputs.write_rescue(effect.text + "".join(maker.succeeded_jobs()))
            for other in loop.perform(effects):
                if isinstance(other, ReportEvents):
                    outputs.report(other)
                elif isinstance(other, Warn):
                    out.warn(other.notice)
            wake_at = core.wake_at
            if core.has_begun and not workflow.is_over:
                wake_at = min(wake_at, outputs.refresh())
        nursery.cancel_scope.cancel()


def _look_for_halt_file(core: DagManager, path: str, out: OutFile) -> None:
    if core.has_halt_file != os.path.exists(path):
        core.has_halt_file = not core.has_halt_file
        out.say(f"Halted by {path}." if core.has_halt_file else f"{path} is gone, so the DAG goes on.")


async def _query(daemon: Daemon, query: QueryJobs) -> list[ClassAd]:
    jobs = []
    while True:
        page = await _ask(daemon, query, JobPage)
        jobs += page.jobs
        if page.next is None:
            return jobs
        query.cursor = page.next


async def _ask(daemon: Daemon, request: Message, answer: type[_Answer]) -> _Answer:
    """Send a request and return its answer, waiting for as long as the schedd is down."""
    while True:
        try:
            with await daemon.network.dial("schedd") as link:
                link.send(request)
                return await link.expect(answer)
        except LinkClosedError:
            await trio.sleep(_RETRY_PAUSE_S)
