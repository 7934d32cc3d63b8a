"""Compiles a tree into nested closures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from pybatchd.common.classad import lookups
from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.comparisons import compile_comparison
from pybatchd.common.classad.evaluation import (
    Code,
    Deferred,
    Evaluation,
    NestedAd,
    Program,
    select,
    subscript,
)
from pybatchd.common.classad.limits import CHARACTERS_PER_STEP, FREE_CHARACTERS, STEPS_PER_REFERENCE
from pybatchd.common.classad.operators import BINARY, UNARY, truth
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.printer import print_tree
from pybatchd.common.classad.tree import (
    Call,
    Chain,
    Conditional,
    ListOf,
    Literal,
    Name,
    Node,
    Parenthesized,
    Record,
    Select,
    Subscript,
    Unary,
    as_conditional,
    children,
    scope_of,
)
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Expr, ParseError, Special, Value


def compile_text(text: str) -> Program:
    try:
        return compile_program(tree_of(text))
    except ParseError:
        return Program(constant(ERROR), STEPS_PER_REFERENCE)


def compile_program(node: Node) -> Program:
    return Program(compile_node(node), _steps_for(node))


def _steps_for(node: Node) -> int:
    """Count the steps of a whole expression, which are charged on entry so that operators need not count."""
    steps, pending = STEPS_PER_REFERENCE, [node]
    while pending:
        part = pending.pop()
        if isinstance(part, ListOf):
            # A list's members are charged when they are read.
            steps += 1 + len(part.members)
        else:
            steps += _own_steps(part)
            pending += children(part)
    return steps


def _own_steps(node: Node) -> int:
    text = node.value if isinstance(node, Literal) else node.name if isinstance(node, (Name, Select)) else ""
    return 1 + len(text) // CHARACTERS_PER_STEP**2 if isinstance(text, str) else 1


def compile_node(node: Node) -> Code:
    match node:
        case Literal(value):
            return constant(value)
        case Name(name, outermost):
            return lookups.read_outermost(name) if outermost else lookups.read_unscoped(name)
        case Select():
            return _select(node)
        case Subscript(base, position):
            return _subscript(compile_node(base), compile_node(position))
        case Unary(operator, operand):
            return _unary(operator, compile_node(operand))
        case Chain():
            return _chain(node)
        case Conditional():
            return _conditional(node)
        case Call():
            return _call(node)
        case ListOf(members):
            return _list(members)
        case Record(fields):
            return _record({name: _attribute(field) for name, field in fields})
        case Parenthesized(inner):
            return compile_node(inner)


def constant(value: Value) -> Code:
    return lambda my, target, evaluation: value


def _select(node: Select) -> Code:
    if scope_of(node) == "target":
        return lookups.read_target(node.name)
    if scope_of(node) == "my":
        return lookups.read_my(node.name)
    base, key = compile_node(node.base), node.name.lower()
    return lambda my, target, evaluation: select(base(my, target, evaluation), key, my, target, evaluation)


def _subscript(base: Code, position: Code) -> Code:
    return lambda my, target, evaluation: subscript(
        base(my, target, evaluation), position(my, target, evaluation), my, target, evaluation
    )


def _unary(operator: str, operand: Code) -> Code:
    apply = UNARY[operator]
    return lambda my, target, evaluation: apply(operand(my, target, evaluation))


def _chain(chain: Chain) -> Code:
    operator = chain.operators[0]
    if operator in ("&&", "||"):
        return _logical(operator == "||", list(map(compile_node, _flattened(chain))))
    operands = list(map(compile_node, chain.operands))
    if operator == "?:":
        return _first_defined(operands)
    if len(operands) == 2:
        nodes = _folded(chain.operands[0]), _folded(chain.operands[1])
        if comparison := compile_comparison(operator, nodes, *operands):
            return comparison
        if isinstance(nodes[1], Literal) and not isinstance(nodes[1].value, str):
            return _with_constant(operator, operands[0], nodes[1].value)
    return _left_to_right(chain.operators, operands)


def _with_constant(operator: str, left: Code, right: Value) -> Code:
    apply = BINARY[operator]
    return lambda my, target, evaluation: apply(left(my, target, evaluation), right)


def _folded(node: Node) -> Node:
    """Fold constant arithmetic such as `(15 * 60)` into a literal, and strip outer parentheses."""
    while isinstance(node, Parenthesized):
        node = node.inner
    if isinstance(node, Chain) and len(node.operands) == 2 and node.operators[0] in ("+", "-", "*"):
        match _folded(node.operands[0]), _folded(node.operands[1]):
            case Literal(first), Literal(second) if isinstance(
                value := BINARY[node.operators[0]](first, second), (int, float)
            ):
                return Literal(value)
    return node


def _flattened(chain: Chain) -> list[Node]:
    """Return the operands of `(a && b) && c` as one flat list, which saves a call."""
    operands: list[Node] = []
    for operand in map(_folded, chain.operands):
        if isinstance(operand, Chain) and operand.operators[0] == chain.operators[0]:
            operands += _flattened(operand)
        else:
            operands.append(operand)
    return operands


def _logical(decisive: bool, operands: list[Code]) -> Code:
    neutral = not decisive

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        result: Value = neutral
        for operand in operands:
            value = operand(my, target, evaluation)
            if value is neutral:
                continue
            if value is decisive or (value := truth(value)) is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = UNDEFINED
        return result

    return code


def _first_defined(operands: list[Code]) -> Code:
    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        for operand in operands:
            if (value := operand(my, target, evaluation)) is not UNDEFINED:
                return value
        return UNDEFINED

    return code


def _left_to_right(operators: Sequence[str], operands: list[Code]) -> Code:
    first = operands[0]
    rest = [(BINARY[operator], operand) for operator, operand in zip(operators, operands[1:], strict=True)]

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        value = first(my, target, evaluation)
        for apply, operand in rest:
            other = operand(my, target, evaluation)
            if type(value) is str and type(other) is str and len(value) + len(other) > FREE_CHARACTERS:
                evaluation.spend_characters(len(value) + len(other))
            value = apply(value, other)
        return value

    return code


def _conditional(node: Conditional) -> Code:
    otherwise = compile_node(node.otherwise)
    branches = [
        (compile_node(condition), None if result is None else compile_node(result))
        for condition, result in node.branches
    ]

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        for condition, result in branches:
            value = condition(my, target, evaluation)
            if result is None:
                if value is not UNDEFINED:
                    return value
            elif value is True or (value := truth(value)) is True:
                return result(my, target, evaluation)
            elif value is not False:
                return value
        return otherwise(my, target, evaluation)

    return code


def _call(node: Call) -> Code:
    if (conditional := as_conditional(node)) is not None:
        return _conditional(conditional)
    from pybatchd.common.classad.functions import compile_call

    return compile_call(node)


def _list(nodes: Sequence[Node]) -> Code:
    literals: list[Value] = [node.value for node in nodes if isinstance(node, Literal)]
    if len(literals) == len(nodes):
        return constant(literals)
    members = list(zip(nodes, map(compile_program, nodes), strict=True))
    return lambda my, target, evaluation: cast(
        Value, [Deferred(node, program, my, target) for node, program in members]
    )


def _attribute(node: Node) -> Attribute:
    if isinstance(node, Literal) and not isinstance(node.value, Special):
        return node.value
    return Expr(print_tree(node))


def _record(fields: dict[str, Attribute]) -> Code:
    return lambda my, target, evaluation: NestedAd(fields, my, target)
