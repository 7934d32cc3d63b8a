"""Keeps the run's files up to date. One that cannot be written draws a warning, and the run goes on."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator

import attrs

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.base.paths import folder_of
from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.file_cache import read_plain_file, replace_file
from pybatchd.common.dag.rescue import finished_path, mark_rescue_spent
from pybatchd.common.platform.clock import steady_time
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.daemons.dagman.core import ReportEvents
from pybatchd.daemons.dagman.jobstate_log import JobstateLog
from pybatchd.daemons.dagman.metrics import metrics_text
from pybatchd.daemons.dagman.node_events import out_lines
from pybatchd.daemons.dagman.node_reports import NodeReports
from pybatchd.daemons.dagman.out_file import STAMP_FORMAT, OutFile, conclusion, table
from pybatchd.daemons.dagman.plan import DagPlan
from pybatchd.daemons.dagman.status_files import dot_text, status_text
from pybatchd.daemons.dagman.workflow import Workflow

_MIN_INTERVAL_S = 1.0
# A file that lists a huge DAG gets no more than this share of the manager's time.
_SHARE_OF_TIME = 0.05


@attrs.define
class _Snapshot:
    """A report of the whole DAG that is written again, at intervals, when the DAG has changed."""

    write: Callable[[], None]
    interval_s: float
    even_unchanged: bool = False
    due_at: float = 0.0
    changes_shown: int = -1


class Outputs:
    def __init__(self, plan: DagPlan, workflow: Workflow, out: OutFile, job: ClassAd) -> None:
        """`job` is the ad of the manager's own job."""
        self._job = job
        self._plan = plan
        self._workflow = workflow
        self._out = out
        self.is_rescue_missing = False
        self._has_told_of_rescue = False
        self._dot_number = 0
        dag = plan.dag
        paths = (
            dag.status_file and dag.status_file.path,
            dag.dot_file and dag.dot_file.path,
            dag.jobstate_log,
        )
        for path in filter(None, paths):
            with self._warning_on_failure():
                os.makedirs(folder_of(path), exist_ok=True)
        self._snapshots = [_Snapshot(lambda: out.say(*table(workflow)), _MIN_INTERVAL_S)]
        if status := dag.status_file:
            self._snapshots.append(_Snapshot(self._write_status, status.interval_s, status.always_update))
        if dag.dot_file:
            self._snapshots.append(_Snapshot(self._write_dot, 0.0 if dag.dot_file.update else math.inf))
        self._jobstate = (
            JobstateLog(dag.jobstate_log, dag, job.integer("ClusterId")) if dag.jobstate_log else None
        )
        if self._jobstate:
            with self._warning_on_failure():
                self._jobstate.begin()

    def report(self, report: ReportEvents) -> None:
        if not (report.is_replay and self._plan.is_resumed):
            nodes, stamp = self._plan.dag.nodes, time.strftime(STAMP_FORMAT)
            self._out.say(
                *(line for each in report.events for line in out_lines(each, nodes[each.node].name, stamp))
            )
        if self._jobstate:
            with self._warning_on_failure():
                self._jobstate.record(report.events, report.is_replay)

    def write_rescue(self, text: str) -> None:
        self.is_rescue_missing = True
        with self._warning_on_failure():
            replace_file(self._plan.rescue_to, text, is_durable=True)
            self.is_rescue_missing = False
            if not self._has_told_of_rescue:
                self._out.say(
                    f"Wrote the rescue file {self._plan.rescue_to}. Submit the DAG again to resume."
                )
                self._has_told_of_rescue = True

    def refresh(self) -> float:
        """Write the reports that are due, and return when to call again."""
        changes, wake_at = self._workflow.nodes.changes, math.inf
        for snapshot in self._snapshots:
            if snapshot.changes_shown != changes or snapshot.even_unchanged:
                if (began := steady_time()) >= snapshot.due_at:
                    with self._warning_on_failure():
                        snapshot.write()
                    pause_s = (steady_time() - began) / _SHARE_OF_TIME
                    snapshot.due_at = began + max(snapshot.interval_s, _MIN_INTERVAL_S, pause_s)
                    snapshot.changes_shown = changes
                wake_at = min(wake_at, snapshot.due_at)
        return wake_at

    def conclude(self, reports: NodeReports, metrics_file: str) -> None:
        for snapshot in self._snapshots:
            if snapshot.due_at < math.inf:
                with self._warning_on_failure():
                    snapshot.write()
        if self._jobstate:
            with self._warning_on_failure():
                self._jobstate.end(self._workflow.exit_code)
        workflow, stem = self._workflow, self._plan.dag.rescue_stem
        counts = workflow.nodes.counts
        with self._warning_on_failure():
            if counts[NodeState.DONE] == counts.total() and not workflow.status:
                mark_rescue_spent(stem)
            if not (workflow.status or workflow.exit_code):
                replace_file(finished_path(stem), workflow.rescue_text(time.time()))
        with self._warning_on_failure():
            replace_file(
                metrics_file, metrics_text(workflow, self._job, self._plan.rescued_from, time.time())
            )
        self._out.say(*conclusion(workflow, reports))

    def _write_status(self) -> None:
        if status := self._plan.dag.status_file:
            replace_file(status.path, status_text(self._workflow, time.time(), status.interval_s))

    def _write_dot(self) -> None:
        if dot := self._plan.dag.dot_file:
            header = read_plain_file(dot.header, "DOT header") if dot.header else ""
            while not dot.overwrite and os.path.exists(f"{dot.path}.{self._dot_number}"):
                self._dot_number += 1
            path = dot.path if dot.overwrite else f"{dot.path}.{self._dot_number}"
            replace_file(path, dot_text(self._workflow, time.time(), header))

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._out.warn(Notice(f"Cannot write {error.filename or 'a file'}: {error.strerror}."))
        except UserError as error:
            self._out.warn(error.as_notice())
