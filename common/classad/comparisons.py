"""Compiled comparisons, which make up most of any Requirements.

Each reads a plain attribute straight from its ad, and calls the operand's own code only if that fails.
"""

from __future__ import annotations

from typing import cast

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import Code, Evaluation
from pybatchd.common.classad.limits import FREE_CHARACTERS
from pybatchd.common.classad.literals import fold_case
from pybatchd.common.classad.operators import BINARY, ORDERINGS
from pybatchd.common.classad.tree import Literal, Name, Node, Select, scope_of
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Expr, Special, Value

_NO_NAME = cast(str, None)


def compile_comparison(operator: str, nodes: tuple[Node, Node], left: Code, right: Code) -> Code | None:
    """Compile a fast path for a comparison, or return None if the operator has none."""
    first, second = nodes
    if operator in ("=?=", "=!=") and isinstance(second, Literal):
        return _identity(operator == "=?=", left, second.value)
    if operator not in ORDERINGS:
        return None
    if not isinstance(second, Literal) or isinstance(second.value, Special):
        return _with_operand(operator, first, second, left, right)
    if isinstance(second.value, str):
        return _with_string(operator, first, left, second.value)
    return _with_number(operator, first, left, second.value)


def _place(node: Node) -> tuple[bool, str]:
    """Return whether a plain reference looks in TARGET, and the attribute's name.

    Any other node gets a name that no ad has, so that its fast path always misses.
    """
    if isinstance(node, Name) and not node.outermost:
        return False, node.name
    if isinstance(node, Select) and scope_of(node) in ("my", "target"):
        return scope_of(node) == "target", node.name
    return False, _NO_NAME


def _identity(same: bool, left: Code, right: Value) -> Code:
    kind = type(right)

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        value = left(my, target, evaluation)
        return (type(value) is kind and value == right) is same

    return code


def _with_operand(operator: str, left_node: Node, right_node: Node, left: Code, right: Code) -> Code:
    ordering, general = ORDERINGS[operator], BINARY[operator]
    (left_in_target, left_name), (right_in_target, right_name) = _place(left_node), _place(right_node)

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        first: Value | Attribute = (target if left_in_target else my).stored.get(left_name, UNDEFINED)
        second: Value | Attribute = (target if right_in_target else my).stored.get(right_name, UNDEFINED)
        if type(first) is int and type(second) is int:
            return ordering(first, second)
        if first is UNDEFINED or type(first) is Expr:
            first = left(my, target, evaluation)
        if second is UNDEFINED or type(second) is Expr:
            second = right(my, target, evaluation)
        if type(first) is int and type(second) is int:
            return ordering(first, second)
        if type(first) is str and type(second) is str:
            if len(first) + len(second) > FREE_CHARACTERS:
                evaluation.spend_characters(len(first) + len(second))
            if first == second:
                return ordering(first, second)
        return general(first, second)

    return code


def _with_number(operator: str, node: Node, left: Code, right: float) -> Code:
    ordering, general, kind = ORDERINGS[operator], BINARY[operator], type(right)
    in_target, name = _place(node)

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        if type(attribute := (target if in_target else my).stored.get(name)) is kind:
            return ordering(attribute, right)
        value = left(my, target, evaluation)
        return ordering(value, right) if type(value) is kind else general(value, right)

    return code


def _with_string(operator: str, node: Node, left: Code, right: str) -> Code:
    ordering, folded = ORDERINGS[operator], fold_case(right)
    in_target, name = _place(node)
    if_equal = ordering(folded, folded)
    # Characters past this length cannot change the order.
    significant = len(folded) + 1

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        value: Value | Attribute | None = (target if in_target else my).stored.get(name)
        if type(value) is not str and type(value := left(my, target, evaluation)) is not str:
            return UNDEFINED if value is UNDEFINED else ERROR
        return if_equal if value == right else ordering(fold_case(value[:significant]), folded)

    return code
