"""`pysubmit_dag -rerun`: which nodes run again although an earlier run finished them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.dag.graph import Frontier
from pybatchd.common.dag.loading import check_dag
from pybatchd.common.dag.model import Dag, Node, NodeKind
from pybatchd.common.dag.problems import MAX_NAMES_TO_GUESS_FROM, did_you_mean, quoted
from pybatchd.common.dag.rescue import retire_rescues


def mark_for_rerun(dag: Dag, patterns: Sequence[str]) -> list[Node]:
    """Forget what earlier runs did of the matching nodes and their descendants, and return those nodes."""
    chosen = {index for pattern in patterns for index in _matching(dag, pattern)}
    if chosen:
        frontier = Frontier(dag)
        chosen.update([descendant for index in chosen for descendant in frontier.fail(index)])
    nodes = [dag.nodes[index] for index in sorted(chosen)]
    for node in nodes:
        node.done, node.succeeded_jobs = False, None
    return nodes


def start_sub_dags_afresh(nodes: Iterable[Node]) -> None:
    """Set aside the rescue files of the sub-DAGs among these nodes, and of their own sub-DAGs."""
    unvisited, seen = list(nodes), set()
    for node in unvisited:
        if node.kind is NodeKind.SUBDAG:
            dag = check_dag(node.file, node.directory).dag
            if os.path.isfile(dag.path) and os.path.realpath(dag.path) not in seen:
                seen.add(os.path.realpath(dag.path))
                retire_rescues(dag.path)
                unvisited += dag.nodes


def _matching(dag: Dag, pattern: str) -> list[int]:
    if pattern in dag.index_of:
        return [dag.index_of[pattern]]
    if found := [index for name, index in dag.index_of.items() if fnmatchcase(name, pattern)]:
        return found
    guess = did_you_mean(pattern, dag.index_of) if len(dag.nodes) <= MAX_NAMES_TO_GUESS_FROM else ""
    remedy = guess or "Give a node's name, or a pattern with * ? [] as in the shell. Letter case counts."
    raise UserError(f"No node matches -rerun {quoted(pattern)}.", remedy, Location(dag.path))
