"""Retraces an evaluation step by step, for `debug` and for the diagnosis of a policy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.compiler import compile_program
from pybatchd.common.classad.evaluation import Evaluation, Found, find_scoped, find_unscoped, target_of
from pybatchd.common.classad.operators import truth
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.printer import print_tree
from pybatchd.common.classad.tree import (
    Chain,
    Conditional,
    ListOf,
    Literal,
    Name,
    Node,
    Record,
    Select,
    as_conditional,
    children,
)
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Expr, Value

_SHOWN_LENGTH = 120
# Recompiling a part of an expression costs several times as much as running it.
_RETRACING_COST = 4


class Step(NamedTuple):
    """A part of an expression and its value. `holder` is the attribute in which it is written."""

    node: Node
    value: Value
    my: ClassAd
    target: ClassAd
    holder: str

    def __str__(self) -> str:
        return shortened(print_tree(self.node))


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "..."


def attribute_tree(attribute: Attribute) -> Node:
    return tree_of(attribute.text) if isinstance(attribute, Expr) else Literal(attribute)


def take_step(node: Node, my: ClassAd, target: ClassAd, holder: str, evaluation: Evaluation) -> Step:
    program = compile_program(node)
    evaluation.spend(program.steps * _RETRACING_COST)
    return Step(node, evaluation.enter(program, my, target), my, target, holder)


def definition(node: Node, my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Found | None:
    """Find the attribute that a reference refers to."""
    if isinstance(node, Name):
        return find_unscoped(node.name.lower(), my, target)
    if isinstance(node, Select):
        base = evaluation.enter(compile_program(node.base), my, target)
        if isinstance(base, ClassAd):
            return find_scoped(node.name.lower(), base, target_of(base, my, target))
    return None


def inner_steps(step: Step, evaluation: Evaluation) -> Iterator[Step]:
    """Yield the parts that were evaluated, in order. A reference's only part is its definition."""
    if isinstance(step.node, (Name, Select)):
        if found := definition(step.node, step.my, step.target, evaluation):
            yield take_step(attribute_tree(found.attribute), found.my, found.target, str(step), evaluation)
    elif conditional := as_conditional(step.node):
        yield from _conditional_steps(conditional, step, evaluation)
    elif not isinstance(step.node, (ListOf, Record)):
        for child in children(step.node):
            inner = take_step(child, step.my, step.target, step.holder, evaluation)
            yield inner
            if isinstance(step.node, Chain) and _settles(step.node.operators[0], inner.value):
                return


def _settles(operator: str, value: Value) -> bool:
    if operator in ("&&", "||"):
        return truth(value) in (operator == "||", ERROR)
    return operator == "?:" and value is not UNDEFINED


def _conditional_steps(conditional: Conditional, step: Step, evaluation: Evaluation) -> Iterator[Step]:
    chosen = conditional.otherwise
    for condition, result in conditional.branches:
        test = take_step(condition, step.my, step.target, step.holder, evaluation)
        yield test
        if result is not None and truth(test.value) is True:
            chosen = result
            break
        if test.value is not UNDEFINED if result is None else truth(test.value) is not False:
            return
    yield take_step(chosen, step.my, step.target, step.holder, evaluation)
