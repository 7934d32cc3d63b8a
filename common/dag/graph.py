"""Walks over the dependencies, without recursion and without multiplying parents by children."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pybatchd.common.dag.model import Dag


class Frontier:
    """Tracks which nodes have all their parents finished. A whole run costs time linear in the DAG's text.

    FINAL and SERVICE nodes are never given out. Nodes marked `done` are, like any other: finish them
    when they come up, so that none sets its children free ahead of its own parents.
    """

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._finished = bytearray(len(dag.nodes))
        self._parents_left = [len(dependency.parents) for dependency in dag.dependencies]
        self._dependencies_left = [0] * len(dag.nodes)
        self._leading_from = _dependencies_by_parent(dag)
        for dependency in dag.dependencies:
            for child in dependency.children:
                self._dependencies_left[child] += 1
        self.roots = [
            index
            for index, node in enumerate(dag.nodes)
            if node.kind.is_ordinary and not self._dependencies_left[index]
        ]
        self._doomed_dependencies = bytearray(len(dag.dependencies))
        self._doomed = bytearray(len(dag.nodes))

    def finish(self, node: int) -> list[int]:
        """The nodes that this one's success sets free. A second call for a node gives none."""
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
        """The descendants that can now never run, less those that an earlier failure gave."""
        futile: list[int] = []
        unvisited = [node]
        while unvisited:
            for number in self._leading_from[unvisited.pop()]:
                if self._doomed_dependencies[number]:
                    continue
                self._doomed_dependencies[number] = True
                children = [
                    child for child in self._dag.dependencies[number].children if not self._doomed[child]
                ]
                for child in children:
                    self._doomed[child] = True
                futile += children
                unvisited += children
        return futile


def _dependencies_by_parent(dag: Dag) -> list[list[int]]:
    numbers: list[list[int]] = [[] for _ in dag.nodes]
    for number, dependency in enumerate(dag.dependencies):
        for parent in dependency.parents:
            numbers[parent].append(number)
    return numbers


def levels(dag: Dag) -> Iterator[list[int]]:
    """The roots, then the nodes that wait only for those, and so on. Nodes in or after a cycle are absent."""
    frontier = Frontier(dag)
    level = frontier.roots
    while level:
        yield level
        level = [child for node in level for child in frontier.finish(node)]


def find_cycle(dag: Dag) -> list[int]:
    """A path from a node back to itself, such as [A, B, A]; empty if there is none."""
    reached = {node for level in levels(dag) for node in level}
    # Each node that was not reached has such a parent, so following them must come round.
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
    """The number of different (parent, child) pairs."""
    total = 0
    for numbers, parents in Counter(map(tuple, _dependencies_by_parent(dag))).items():
        total += parents * len({child for number in numbers for child in dag.dependencies[number].children})
    return total
