"""Walks over the dependencies, without recursion and without multiplying parents by children."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from pybatchd.common.dag.model import Dag


class Frontier:
    """Tracks which nodes have all their parents finished, in time linear in the DAG's text for a whole run.

    It never returns FINAL or SERVICE nodes. It returns nodes marked `done` like any other: finish them only
    then, so that their children do not start before their grandparents have finished.
    """

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._finished = bytearray(len(dag.nodes))
        self._parents_left = [len(dependency.parents) for dependency in dag.dependencies]
        self._dependencies_left = [0] * len(dag.nodes)
        self._leading_from = dependencies_by_node(dag, "parents")
        for dependency in dag.dependencies:
            for child in dependency.children:
                self._dependencies_left[child] += 1
        self.roots = [
            index
            for index, node in enumerate(dag.nodes)
            if node.kind.is_ordinary and not self._dependencies_left[index]
        ]
        self._futile_dependencies = bytearray(len(dag.dependencies))
        self._futile = bytearray(len(dag.nodes))

    def finish(self, node: int) -> list[int]:
        """Return the nodes that become ready through this one's success. A repeated call returns none."""
        if self._finished[node]:
            return []
        self._finished[node] = True
        freed = []
        for number in self._leading_from[node]:
            self._parents_left[number] -= 1
            if self._parents_left[number]:
                continue
            for child in self._dag.dependencies[number].children:
                self._dependencies_left[child] -= 1
                if not self._dependencies_left[child]:
                    freed.append(child)
        return freed

    def fail(self, node: int) -> list[int]:
        """Return the descendants that can now never run, except those that an earlier call returned."""
        futile: list[int] = []
        unvisited = [node]
        while unvisited:
            for number in self._leading_from[unvisited.pop()]:
                if self._futile_dependencies[number]:
                    continue
                self._futile_dependencies[number] = True
                children = [
                    child for child in self._dag.dependencies[number].children if not self._futile[child]
                ]
                for child in children:
                    self._futile[child] = True
                futile += children
                unvisited += children
        return futile


def dependencies_by_node(dag: Dag, side: Literal["parents", "children"]) -> list[list[int]]:
    """Return, for each node, the numbers of the dependencies that have it on this side."""
    numbers: list[list[int]] = [[] for _ in dag.nodes]
    for number, dependency in enumerate(dag.dependencies):
        for node in getattr(dependency, side):
            numbers[node].append(number)
    return numbers


def levels(dag: Dag) -> Iterator[list[int]]:
    """Yield the roots, then the nodes that wait only for those, and so on.

    Nodes behind a cycle are left out.
    """
    frontier = Frontier(dag)
    level = frontier.roots
    while level:
        yield level
        level = [child for node in level for child in frontier.finish(node)]


def find_cycle(dag: Dag) -> list[int]:
    """Return a path from a node back to itself, such as [A, B, A], or an empty list."""
    reached = {node for level in levels(dag) for node in level}
    # Every unreached node has an unreached parent, so following those parents must end in a cycle.
    blocking_parent: dict[int, int] = {}
    for dependency in dag.dependencies:
        parent = next((node for node in dependency.parents if node not in reached), None)
        if parent is not None:
            blocking_parent.update(dict.fromkeys(dependency.children, parent))
    if not blocking_parent:
        return []
    steps: dict[int, int] = {}
    node = min(blocking_parent)
    while node not in steps:
        steps[node] = len(steps)
        node = blocking_parent[node]
    ring = list(steps)[steps[node] :][::-1]
    start = ring.index(min(ring))
    return ring[start:] + ring[: start + 1]


def count_edges(dag: Dag) -> int:
    """Return the number of different (parent, child) pairs."""
    total = 0
    for numbers, parents in Counter(map(tuple, dependencies_by_node(dag, "parents"))).items():
        total += parents * len({child for number in numbers for child in dag.dependencies[number].children})
    return total
