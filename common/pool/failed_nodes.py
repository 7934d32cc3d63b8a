"""Names a DAG's failed nodes and their causes, for summaries, notifications and `pyq -why`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pybatchd.common.base.printable import printable
from pybatchd.common.protocol.messages.dag_nodes import (
    NODES_PER_MESSAGE,
    DagNode,
    DagNodePage,
    FailureCause,
    QueryDagNodes,
)

# Answers a query, from the schedd or from its store.
Ask = Callable[[QueryDagNodes], DagNodePage]

_MAX_GROUPS = 5
_MAX_NAMES = 4
_MAX_SUB_DAGS = 20
_MAX_TEXT_CHARS = 300


def failure_lines(ask: Ask, manager: int) -> list[str]:
    """Name the failed nodes, grouped by cause and with one example each. Return nothing if none failed."""
    groups: dict[tuple[str, FailureCause, int], list[tuple[str, DagNode]]] = {}
    for name, node in failed_nodes(ask, manager):
        assert node.failure
        groups.setdefault((node.failure.step, node.failure.cause, node.failure.code), []).append((name, node))
    ordered = sorted(groups.values(), key=len, reverse=True)
    lines = [line for group in ordered[:_MAX_GROUPS] for line in _group_lines(group)]
    if others := sum(map(len, ordered[_MAX_GROUPS:])):
        lines.append(f"{others} more failed for other causes, which the DAG's .dagman.out lists.")
    return list(map(printable, lines))


def failed_nodes(ask: Ask, manager: int) -> Iterator[tuple[str, DagNode]]:
    """Yield each failed node with its name. A sub-DAG gives its own failed nodes, named `Outer/Inner`."""
    runs: list[tuple[str, int, DagNode | None]] = [("", manager, None)]
    for prefix, cluster, outer in runs:
        nodes = [node for node in _failed_in_run(ask, cluster) if node.kind != "SERVICE"]
        if outer and not nodes:
            yield prefix[:-1], outer
        for node in nodes:
            assert node.failure
            is_inner_failure = node.kind == "SUBDAG" and node.failure.step == "JOB" and node.failure.job
            if is_inner_failure and len(runs) <= _MAX_SUB_DAGS:
                runs.append((f"{prefix}{node.name}/", int(node.failure.job.partition(".")[0]), node))
            else:
                yield prefix + node.name, node


def _group_lines(group: list[tuple[str, DagNode]]) -> Iterator[str]:
    name, failure = group[0][0], group[0][1].failure
    assert failure
    text = failure.text.rstrip(".")
    text = text if len(text) <= _MAX_TEXT_CHARS else text[:_MAX_TEXT_CHARS] + ".."
    if len(group) == 1:
        yield f"Node {name} failed: {text}."
    else:
        more = f" and {len(group) - _MAX_NAMES} more" if len(group) > _MAX_NAMES else ""
        yield f"{len(group)} nodes failed alike: {', '.join(each for each, _ in group[:_MAX_NAMES])}{more}."
        yield f"  {name}: {text}."
    if failure.files:
        yield f"  See {', '.join(failure.files)}"


def _failed_in_run(ask: Ask, manager: int) -> list[DagNode]:
    pages = [ask(QueryDagNodes(manager, 0, True))]
    while len(pages[-1].nodes) == NODES_PER_MESSAGE:
        pages.append(ask(QueryDagNodes(manager, pages[-1].cursor, True)))
    nodes = {node.index: node for page in pages for node in page.nodes}
    return [nodes[index] for index in sorted(nodes)]
