"""Makes the jobs of each step: from a node's submit description, for a sub-DAG, or for a script."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.base.paths import NULL_FILE, resolve
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.config import Config
from pybatchd.common.dag.file_cache import replace_file
from pybatchd.common.dag.kept_jobs import KeptJobs, item_checksums
from pybatchd.common.dag.launch import (
    SCRIPT_VARIABLES,
    DagOptions,
    describe_manager,
    manager_environment,
    prepare,
)
from pybatchd.common.dag.model import Dag, Node, NodeKind, Script
from pybatchd.common.dag.node_jobs import NodeMacros, description_of, environment_in, expand_node
from pybatchd.common.dag.script_macros import expand_arguments
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.environment import join_environment, selected_variables
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.frames import FrameTooLargeError
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.common.protocol.messages.queue import NewCluster, Submit
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.schema import encode
from pybatchd.common.submit import submit_context
from pybatchd.common.submit.materialize import as_template
from pybatchd.daemons.dagman.node_rules import script_of
from pybatchd.daemons.dagman.status_attributes import script_macros
from pybatchd.daemons.dagman.steps import Step, StepKind, code_of
from pybatchd.daemons.dagman.workflow import Workflow

MAX_PARENT_NAMES_CHARS = 4096

_INHERITED_KEYWORDS = {"accounting_group": "AcctGroup", "accounting_group_user": "AcctGroupUser"}
_INHERITED_OVERRIDES = (
    "DAGMAN_AUTO_RESCUE",
    "DAGMAN_KEEP_SUCCEEDED_JOBS",
    "DAGMAN_SUPPRESS_NOTIFICATION",
    "DAGMAN_ALWAYS_RUN_POST",
)
# A cluster with fewer jobs fits in one message, unless the schedd would refuse its attributes anyway.
_MANY_JOBS = 8


class JobMaker:
    def __init__(
        self,
        workflow: Workflow,
        job: ClassAd,
        options: DagOptions,
        home: Home,
        config: Config,
        warn: Callable[[Notice], None],
    ) -> None:
        """`job` is the ad of the manager's own job."""
        self._workflow = workflow
        self._options = options
        self._home = home
        self._config = config
        self._warn = warn
        self._id = job.integer("ClusterId")
        self._parents = ParentNames(workflow.dag)
        self._environment = manager_environment(job)
        self._script_variables = job.string(SCRIPT_VARIABLES, "*")
        self._script_environment = selected_variables(self._script_variables, self._environment)
        inherited = [(keyword, job.string(name)) for keyword, name in _INHERITED_KEYWORDS.items()]
        self._context = submit_context(config, os.getcwd(), self._environment, time.time())._replace(
            definitions=[(keyword, text) for keyword, text in inherited if text]
        )
        # By node: a checksum of the item that each of its jobs was made from, if it has several jobs.
        self._items: dict[int, Sequence[int]] = {}
        self._nodes_log = resolve(self._context.cwd, options.nodes_log)
        self._inherited: dict[str, Attribute] = {
            "DAGManJobId": self._id,
            **{name: job.string(name) for name in ("JobBatchName", "JobBatchId") if name in job},
        }

    def describe(self, step: Step, cluster_id: int) -> NewCluster:
        node = self._workflow.dag.nodes[step.node]
        try:
            script = script_of(node, step.kind)
            cluster = self._script(step, script, cluster_id) if script else self._jobs(step, cluster_id)
        except OSError as error:
            raise UserError(f"{error.filename}: {error.strerror}.", where=node.where) from None
        # A node's submit file may name a batch of its own, but a sub-DAG belongs to ours.
        own_name = cluster.ad.get("JobBatchName") if node.kind is not NodeKind.SUBDAG else None
        cluster.ad.update({**self._inherited, "DAGNodeName": node.name})
        if own_name:
            cluster.ad["JobBatchName"] = own_name
        if cluster.templates or len(cluster.procs) >= _MANY_JOBS:
            _check_size(cluster, node)
        return cluster

    def succeeded_jobs(self) -> Iterator[str]:
        """Yield a line of the rescue file for each unfinished node in which only some jobs succeeded."""
        workflow = self._workflow
        for index, (node, progress) in enumerate(
            zip(workflow.dag.nodes, workflow.nodes.progress, strict=True)
        ):
            if progress.state is NodeState.DONE or not node.kind.is_ordinary:
                continue
            steps = [step for step in workflow.submitted.steps_of.get(index, ()) if step.kind is StepKind.JOB]
            record = workflow.submitted.records[max(steps)] if steps else None
            if record is None or record.size == 1:
                # No job of the node has run since the last rescue file, so what that says still holds.
                if node.succeeded_jobs:
                    yield node.succeeded_jobs.line(node.name)
            elif self._know_items(index):
                procs = {proc for proc, job in record.jobs.items() if not code_of(job)}
                if kept := self._kept_jobs(index):
                    procs.update(*kept.ranges)
                if 0 < len(procs) < record.size:
                    yield KeptJobs.of(procs, self._items[index]).line(node.name)

    def _know_items(self, index: int) -> bool:
        """Read the node's items again if an earlier manager submitted it. Return whether they are known."""
        node, settings = self._workflow.dag.nodes[index], self._workflow.settings
        if index not in self._items:
            with contextlib.suppress(UserError, OSError):
                jobs = expand_node(node, description_of(node), 1, NodeMacros(), settings, self._context)
                self._items[index] = item_checksums(jobs.items)
        return index in self._items

    def _kept_jobs(self, index: int) -> KeptJobs | None:
        kept = self._workflow.dag.nodes[index].succeeded_jobs
        is_wanted = kept and self._workflow.settings.keep_succeeded_jobs
        return kept if kept and is_wanted and kept.fits(self._items.get(index, ())) else None

    def _jobs(self, step: Step, cluster_id: int) -> NewCluster:
        workflow, node = self._workflow, self._workflow.dag.nodes[step.node]
        parents, failed = self._parents.of(step.node), workflow.nodes.counts[NodeState.ERROR]
        run = NodeMacros(self._id, step.attempt, workflow.status.value, failed, parents)
        text = self._sub_dag(node, step.attempt) if node.kind is NodeKind.SUBDAG else description_of(node)
        context = self._context._replace(now=time.time())
        cluster, notices, items = expand_node(node, text, cluster_id, run, workflow.settings, context)
        if cluster.size > 1:
            self._items[step.node] = item_checksums(items)
        if kept := self._kept_jobs(step.node):
            # They complete without running, so the other jobs keep their ProcIds and with them their files.
            context = context._replace(appended=[f"noop_job = ($(noop_job:false)) || {kept.condition()}"])
            cluster = expand_node(node, text, cluster_id, run, workflow.settings, context).cluster
        elif node.succeeded_jobs and workflow.settings.keep_succeeded_jobs:
            self._warn(
                Notice(f"All jobs of node {node.name} run again, as its items have changed.", "", node.where)
            )
        for notice in notices:
            self._warn(notice)
        cluster.ad["DAGParentNodeNames"] = parents
        cluster.ad["DAGManNodesLog"] = self._nodes_log
        cluster.ad["SubmitEventNotes"] = f"DAG Node: {node.name}"
        procs = [ClassAd(proc) for proc in cluster.procs]
        templates = list(map(as_template, cluster.templates))
        retry_attrs = workflow.nodes.progress[step.node].retry_attrs or {}
        for proc, ad in zip(_numbers_outside(templates), procs, strict=False):
            if proc in retry_attrs:
                _apply_retry_attrs(ad, cluster.ad, retry_attrs[proc])
        return NewCluster(cluster_id, cluster.ad, procs, templates)

    def _sub_dag(self, node: Node, attempt: int) -> str:
        """Return the submit description of a sub-DAG's manager. A retry resumes even under -force."""
        overrides = {
            name: text for name, text in self._options.overrides.items() if name in _INHERITED_OVERRIDES
        }
        if priority := node.priority + self._workflow.settings.priority:
            overrides["DAGMAN_DEFAULT_PRIORITY"] = str(priority)
        if self._workflow.settings.suppress_notification:
            overrides["DAGMAN_SUPPRESS_NOTIFICATION"] = "true"
        force, outfile_dir = self._options.force and not attempt, self._options.outfile_dir
        options = DagOptions(node.file, outfile_dir=outfile_dir, force=force, overrides=overrides)
        launch = prepare(options, node.directory, self._config, self._environment)
        text = describe_manager(launch, str(self._home.path), getenv=[self._script_variables])
        replace_file(resolve(node.directory, options.submit_file), text)
        return text

    def _script(self, step: Step, script: Script, cluster_id: int) -> NewCluster:
        node = self._workflow.dag.nodes[step.node]
        folder = resolve(self._context.cwd, node.directory)
        macros = script_macros(self._workflow, self._id, step.node, step.kind)
        command = [resolve(folder, script.executable), *expand_arguments(script, macros)]
        if capture := script.capture:
            streams = "1" * capture.stdout + "2" * capture.stderr
            title = f"Node {node.name}, {step.kind} script, attempt {step.attempt}"
            wrapper = [sys.executable, "-P", "-m", "pybatchd.daemons.dagman.capture"]
            command = [*wrapper, capture.file, streams, title, *command]
        ad: dict[str, Attribute] = {
            "JobUniverse": Universe.LOCAL.value,
            "Cmd": command[0],
            "Arguments": join_arguments(command[1:]),
            "Environment": join_environment(environment_in(folder, self._script_environment)),
            "Iwd": folder,
            **dict.fromkeys(["In", "Out", "Err"], NULL_FILE),
            "DAGScript": step.kind.value,
        }
        return NewCluster(cluster_id, ClassAd(ad), [ClassAd()])


class ParentNames:
    """Each node's list of parents.

    Long lists are cut, so a wide fan-in does not cost parents times children.
    """

    def __init__(self, dag: Dag) -> None:
        self._lists: list[list[str]] = [[] for _ in dag.nodes]
        for dependency in dag.dependencies:
            names = _cut(",".join(dag.nodes[parent].name for parent in dependency.parents))
            for child in dependency.children:
                self._lists[child].append(names)

    def of(self, index: int) -> str:
        lists = self._lists[index]
        if len(lists) == 1:
            return lists[0]
        return ",".join(dict.fromkeys(_cut(",".join(lists[:MAX_PARENT_NAMES_CHARS])).split(",")))


def _numbers_outside(templates: list[Template]) -> Iterator[int]:
    """Yield the ProcIds of the jobs that no template covers."""
    start = 0
    for template in templates:
        yield from range(start, template.first)
        start = template.first + template.count
    yield from itertools.count(start)


def _apply_retry_attrs(job: ClassAd, cluster: ClassAd, retry_attrs: ClassAd) -> None:
    """Give a retried job what its last attempt learnt, unless the description now requests more."""
    described = ClassAd(job.own(), cluster)
    job.update(retry_attrs)
    for name in ("RequestMemory", "RequestDisk"):
        if name in retry_attrs and described.number(name) > retry_attrs.number(name):
            job[name] = described[name]


def _cut(names: str) -> str:
    is_short = len(names) <= MAX_PARENT_NAMES_CHARS
    return names if is_short else names[: MAX_PARENT_NAMES_CHARS + 1].rpartition(",")[0]


def _check_size(cluster: NewCluster, node: Node) -> None:
    try:
        encode(Submit(" " * 256, [cluster]))
    except FrameTooLargeError:
        raise UserError("The node's jobs are too large for one submit.", "Split it.", node.where) from None
