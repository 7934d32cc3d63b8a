"""Lays out a DAG of any size as a few rows of boxes, each for a group of similar nodes."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from pybatchd.common.base.errors import Location
from pybatchd.common.base.paths import base_name
from pybatchd.common.dag import Dag, Node, NodeKind
from pybatchd.common.dag.graph import levels
from pybatchd.common.dag.model import Dependency
from pybatchd.common.protocol.messages.dag_nodes import DagNode

MAX_ROWS = 16
MAX_BOXES_IN_A_ROW = 6

# Up to this size, nodes keep their own boxes where there is room.
_FEW_NODES = 40
# As a fraction of a box: the room that a row leaves for an arrow that passes through it.
_LANE_WIDTH = 0.15
_NUMBER = re.compile(r"[0-9]+")


class Box(NamedTuple):
    label: str
    nodes: list[int]
    row: int


class Picture(NamedTuple):
    boxes: list[Box]
    # The middle of each box, in boxes' widths from the picture's middle.
    places: list[float]
    # The boxes at each arrow's ends, and its place in every row from the one to the other.
    arrows: list[tuple[int, int, list[float]]]


def graph_of(nodes: list[DagNode]) -> Dag:
    """Rebuild as much of a run's DAG from its stored nodes as `draw` needs."""
    dag = Dag("", [Node(node.name, NodeKind(node.kind), node.file, None, "", Location("")) for node in nodes])
    sides: defaultdict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for index, node in enumerate(nodes):
        for number in node.parent_in:
            sides[number][0].append(index)
        for number in node.child_in:
            sides[number][1].append(index)
        if node.kind == NodeKind.FINAL.value:
            dag.final = index
    dag.dependencies = [Dependency(tuple(a), tuple(b)) for a, b in sides.values() if a and b]
    return dag


def draw(dag: Dag) -> Picture:
    boxes = [
        Box(_label([dag.nodes[index] for index in group]), group, number)
        for number, row in enumerate(_rows(dag))
        for group in _groups(dag, row)
    ]
    links = _without_shortcuts(_links(dag, boxes))
    # In each row an arrow passes through a stop: the box at one of its ends, or a lane named for its start.
    paths = [
        [*((row, start) for row in range(boxes[start].row, boxes[end].row)), (boxes[end].row, end)]
        for start, end in links
    ]
    places = _place(boxes, paths)
    arrows = [(*link, [places[stop] for stop in path]) for link, path in zip(links, paths, strict=True)]
    return Picture(boxes, [places[box.row, number] for number, box in enumerate(boxes)], arrows)


def _pattern(node: Node) -> str:
    return _NUMBER.sub("*", node.name)


def _rows(dag: Dag) -> list[list[int]]:
    """Return a row of nodes for each level. A deep DAG merges similar levels, and then adjacent ones."""
    rows = list(levels(dag))
    if len(rows) > MAX_ROWS:
        alike = groupby(rows, lambda row: {_pattern(dag.nodes[index]) for index in row})
        rows = [[index for row in run for index in row] for _, run in alike]
    if len(rows) > MAX_ROWS:
        size = math.ceil(len(rows) / MAX_ROWS)
        rows = [[i for row in rows[at : at + size] for i in row] for at in range(0, len(rows), size)]
    first, last = (
        [index for index, node in enumerate(dag.nodes) if node.kind is kind]
        for kind in (NodeKind.SERVICE, NodeKind.FINAL)
    )
    return [row for row in (first, *rows, last) if row]


def _groups(dag: Dag, row: Sequence[int]) -> list[list[int]]:
    """Group a row's nodes by the finest criterion that gives few enough boxes."""
    likenesses: list[Callable[[Node], Hashable]] = [_pattern, lambda node: node.file, _first_word]
    if len(dag.nodes) <= _FEW_NODES and len(row) <= MAX_BOXES_IN_A_ROW:
        return [[index] for index in sorted(row)]
    for likeness in likenesses:
        groups: dict[Hashable, list[int]] = {}
        for index in sorted(row):
            groups.setdefault(likeness(dag.nodes[index]), []).append(index)
        if len(groups) <= MAX_BOXES_IN_A_ROW:
            return list(groups.values())
    return [sorted(row)]


def _first_word(node: Node) -> str:
    return re.split(r"[-_.+0-9]", node.name, maxsplit=1)[0]


def _label(nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return nodes[0].name
    if len(patterns := set(map(_pattern, nodes))) == 1:
        return patterns.pop()
    if prefix := os.path.commonprefix([node.name for node in nodes]):  # noqa: RUF071 - these are no paths
        return f"{prefix}*"
    files = {node.file for node in nodes}
    return base_name(files.pop()) if len(files) == 1 else f"{nodes[0].name} … {nodes[-1].name}"


def _links(dag: Dag, boxes: Sequence[Box]) -> list[set[int]]:
    """Return, for each box, the boxes in later rows that depend on it."""
    box_of = {index: number for number, box in enumerate(boxes) for index in box.nodes}
    children: list[set[int]] = [set() for _ in boxes]
    for dependency in dag.dependencies:
        ends = {box_of[index] for index in dependency.children}
        for start in {box_of[index] for index in dependency.parents}:
            children[start].update(end for end in ends if boxes[end].row > boxes[start].row)
    return children


def _without_shortcuts(children: Sequence[set[int]]) -> list[tuple[int, int]]:
    """Return the arrows that no longer path implies, which is the transitive reduction."""
    below: dict[int, set[int]] = {}
    links = []
    for start in reversed(range(len(children))):
        further = set[int]().union(*(below[child] for child in children[start]))
        below[start] = further | children[start]
        links += [(start, end) for end in children[start] - further]
    return sorted(links)


def _place(boxes: Sequence[Box], paths: Sequence[Sequence[tuple[int, int]]]) -> dict[tuple[int, int], float]:
    """Place the boxes and lanes. Each row is centred, and ordered by the places of its parents."""
    above: dict[tuple[int, int], list[tuple[int, int]]] = {(box.row, n): [] for n, box in enumerate(boxes)}
    for path in paths:
        for upper, lower in pairwise(path):
            above.setdefault(lower, []).append(upper)
    places: dict[tuple[int, int], float] = {}
    for row, stops in groupby(sorted(above), lambda stop: stop[0]):
        ordered = sorted(stops, key=lambda stop: fmean([places[upper] for upper in above[stop]] or [0]))
        widths = [1 if boxes[number].row == row else _LANE_WIDTH for _, number in ordered]
        left = -sum(widths) / 2
        for stop, width in zip(ordered, widths, strict=True):
            places[stop] = left + width / 2
            left += width
    return places
