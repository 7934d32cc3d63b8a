"""CONNECT: the nodes on each PIN_OUT of one splice become parents of those on the same PIN_IN of another."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.dag.model import Dag, Dependency
from pybatchd.common.dag.problems import quoted

# The nodes on each pin, by its number.
Pins = dict[int, dict[int, None]]


def connect(dag: Dag, outputs: Pins, inputs: Pins, first_nodes: tuple[int, ...]) -> Iterator[Dependency]:
    """`first_nodes` are those of the second splice that have no parents in it."""
    for keyword, pins in (("PIN_OUT", outputs), ("PIN_IN", inputs)):
        for number in range(1, max(len(outputs), len(inputs), 1) + 1):
            if number not in pins:
                splice = "first" if pins is outputs else "second"
                problem = f"The {splice} splice has no {keyword} {number}."
                raise UserError(problem, "Give both splices the same pins, numbered from 1.")
    pinned = {index for nodes in inputs.values() for index in nodes}
    if loose := [index for index in first_nodes if index not in pinned]:
        problem = f"The node {quoted(dag.nodes[loose[0]].name)} has no parent, and is on no PIN_IN."
        raise UserError(problem, "Give it one of the two.")
    for number in sorted(inputs):
        if outputs[number] and inputs[number]:
            yield Dependency(tuple(outputs[number]), tuple(inputs[number]))
