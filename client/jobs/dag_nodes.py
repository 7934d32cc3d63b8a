"""Reads the nodes of a DAG's run, running or ended, from the schedd."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pybatchd.common.protocol.messages.dag_nodes import (
    NODES_PER_MESSAGE,
    DagNode,
    DagNodePage,
    FailureCause,
    QueryDagNodes,
)
from pybatchd.terminal.display import printable

# Sends a query to the schedd, as `ScheddClient.ask` does.
Ask = Callable[[QueryDagNodes], DagNodePage]

_MAX_GROUPS = 5
_MAX_NAMES = 4
_MAX_SUB_DAGS = 20
_MAX_TEXT_CHARS = 300


class DagNodes:
    """The nodes of the run whose manager is this cluster. Each `read` fetches only what has changed."""

    def __init__(self, manager: int, *, failed_only: bool = False) -> None:
        self._query = QueryDagNodes(manager, 0, failed_only)
        self._nodes: dict[int, DagNode] = {}

    def read(self, ask: Ask) -> list[DagNode]:
        """Return the nodes in the order of the DAG file. Some may be missing just after the run's start."""
        while True:
            page = ask(self._query)
            self._nodes.update((node.index, node) for node in page.nodes)
            self._query.cursor = page.cursor
            if len(page.nodes) < NODES_PER_MESSAGE:
                return [self._nodes[index] for index in sorted(self._nodes)]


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
    return [printable(line) for line in lines]


def failed_nodes(ask: Ask, manager: int) -> Iterator[tuple[str, DagNode]]:
    """Yield each failed node with its name. A sub-DAG gives its own failed nodes, named `Outer/Inner`."""
    runs: list[tuple[str, int, DagNode | None]] = [("", manager, None)]
    for prefix, cluster, outer in runs:
        nodes = [n for n in DagNodes(cluster, failed_only=True).read(ask) if n.kind != "SERVICE"]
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
