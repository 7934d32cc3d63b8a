"""The whole DAG at one moment, as NODE_STATUS_FILE and DOT show it."""

from __future__ import annotations

import time
from collections.abc import Iterator

from pybatchd.common.classad import quote
from pybatchd.common.dag import Dag
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.daemons.dagman.steps import Step, StepKind
from pybatchd.daemons.dagman.workflow import DagStatus, Workflow

# A dependency with more arrows than this is drawn through one point.
MAX_ARROWS = 10_000

_COUNTED = {
    "NodesDone": NodeState.DONE,
    "NodesPre": NodeState.PRERUN,
    "NodesQueued": NodeState.SUBMITTED,
    "NodesPost": NodeState.POSTRUN,
    "NodesReady": NodeState.READY,
    "NodesUnready": NodeState.NOT_READY,
    "NodesFutile": NodeState.FUTILE,
    "NodesFailed": NodeState.ERROR,
}
_FAILURES = {DagStatus.RM: "removed", DagStatus.ABORT: "aborted", DagStatus.HALTED: "halted"}
# How DOT draws a node in each state: (shape, mark in the label, style).
_WAITING_LOOK = ("ellipse", "I", "")
_LOOKS = {
    NodeState.PRERUN: ("ellipse", "Pre", " style=dotted"),
    NodeState.SUBMITTED: ("ellipse", "R", " peripheries=2"),
    NodeState.POSTRUN: ("ellipse", "Post", " style=dotted"),
    NodeState.DONE: ("ellipse", "Done", " style=bold"),
    NodeState.ERROR: ("box", "E", ""),
}


def status_text(workflow: Workflow, now: float, interval_s: int) -> str:
    counts, submitted, is_over = workflow.nodes.counts, workflow.submitted, workflow.is_over
    state, remark = NodeState.SUBMITTED, ""
    if is_over and (workflow.exit_code or (workflow.is_removed and workflow.dag.final is None)):
        state, remark = NodeState.ERROR, _FAILURES.get(workflow.status, "failed")
    elif is_over:
        state, remark = NodeState.DONE, "success"
    files = ",\n    ".join(map(quote, (workflow.dag.path, *workflow.dag.more_paths)))
    head = _ad(
        "DagStatus",
        f"DagFiles = {{\n    {files}\n  }};",
        _moment("Timestamp", now),
        f'DagStatus = {state.value}; /* "STATUS_{state.name} ({remark})" */',
        f"NodesTotal = {counts.total()};",
        *(f"{name} = {counts[counted]};" for name, counted in _COUNTED.items()),
        f"JobProcsHeld = {submitted.jobs_held};",
        f"JobProcsIdle = {submitted.jobs_idle + submitted.jobs_held}; /* includes held */",
    )
    following = 'NextUpdate = 0; /* "none" */' if is_over else _moment("NextUpdate", now + interval_s)
    nodes = (_node_status(workflow, index) for index in range(len(workflow.dag.nodes)))
    return "".join([head, *nodes, _ad("StatusEnd", _moment("EndTime", now), following)])


def _node_status(workflow: Workflow, index: int) -> str:
    progress = workflow.nodes.progress[index]
    record = workflow.submitted.live.get(Step(index, progress.attempt, StepKind.JOB))
    details = ("not_idle" if record.running else "idle") if record else progress.details
    return _ad(
        "NodeStatus",
        f"Node = {quote(workflow.dag.nodes[index].name)};",
        f'NodeStatus = {progress.state.value}; /* "STATUS_{progress.state.name}" */',
        f"StatusDetails = {quote(details)};",
        f"RetryCount = {progress.attempt};",
        f"JobProcsQueued = {record.size - record.gone if record else 0};",
        f"JobProcsHeld = {record.held if record else 0};",
    )


def _ad(kind: str, *lines: str) -> str:
    return "\n  ".join(["[", f'Type = "{kind}";', *lines]) + "\n]\n"


def _moment(name: str, when: float) -> str:
    return f'{name} = {int(when)}; /* "{time.ctime(min(when, 2**35))}" */'


def dot_text(workflow: Workflow, now: float, header: str) -> str:
    lines = [
        "digraph DAG {",
        f'    label="DAGMan Job status at {time.ctime(now)}";',
        *header.splitlines(),
        "",
    ]
    for node, progress in zip(workflow.dag.nodes, workflow.nodes.progress, strict=True):
        shape, mark, style = _LOOKS.get(progress.state, _WAITING_LOOK)
        lines.append(
            f"    {_dot_name(node.name)} [shape={shape} label={_dot_name(f'{node.name} ({mark})')}{style}];"
        )
    arrows = (f"    {arrow};" for arrow in dict.fromkeys(_arrows(workflow.dag)))
    return "\n".join([*lines, "", *arrows, "}\n"])


def _arrows(dag: Dag) -> Iterator[str]:
    names = [_dot_name(node.name) for node in dag.nodes]
    for number, (parents, children) in enumerate(dag.dependencies):
        if len(parents) * len(children) <= max(MAX_ARROWS, len(parents) + len(children)):
            yield from (f"{names[parent]} -> {names[child]}" for parent in parents for child in children)
            continue
        # This cannot clash with a node, since node names have no spaces.
        point = f'"join {number}"'
        yield f"{point} [shape=point]"
        yield from (f"{names[parent]} -> {point}" for parent in parents)
        yield from (f"{point} -> {names[child]}" for child in children)


def _dot_name(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
