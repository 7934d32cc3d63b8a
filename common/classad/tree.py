"""The syntax tree.

A chain such as `a + b + c` is one node, so a tree is only as deep as its text is nested.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from pybatchd.common.classad.values import Special


class Literal(NamedTuple):
    value: Special | bool | int | float | str


class Name(NamedTuple):
    """An attribute without a scope, or `.name`, which is looked up in the outermost ad."""

    name: str
    outermost: bool = False


class Select(NamedTuple):
    """`base.name`, such as `TARGET.Cpus`."""

    base: Node
    name: str


class Subscript(NamedTuple):
    base: Node
    position: Node


class Unary(NamedTuple):
    operator: str
    operand: Node


class Chain(NamedTuple):
    """Operands joined by operators of one precedence."""

    operators: Sequence[str]
    operands: Sequence[Node]


class Conditional(NamedTuple):
    """`a ? b : c ? d : e`. A branch without a result is `a ? : b`, which gives `a` if that is defined."""

    branches: Sequence[tuple[Node, Node | None]]
    otherwise: Node


class Call(NamedTuple):
    name: str
    arguments: Sequence[Node]


class ListOf(NamedTuple):
    members: Sequence[Node]


class Record(NamedTuple):
    """A nested ad, such as `[a = 1; b = 2]`."""

    fields: Sequence[tuple[str, Node]]


class Parenthesized(NamedTuple):
    inner: Node


Node: TypeAlias = (
    Literal | Name | Select | Subscript | Unary | Chain | Conditional | Call | ListOf | Record | Parenthesized
)

SCOPE_NAMES = frozenset({"my", "self", "target", "parent", "root", "toplevel"})


def children(node: Node) -> Sequence[Node]:
    match node:
        case Select(inner, _) | Unary(_, inner) | Parenthesized(inner):
            return [inner]
        case Subscript(base, position):
            return [base, position]
        case Chain(_, parts) | Call(_, parts) | ListOf(parts):
            return parts
        case Conditional(branches, otherwise):
            return [*(part for branch in branches for part in branch if part is not None), otherwise]
        case Record(fields):
            return [field for _, field in fields]
    return []


def walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(children(node))


def depth_of(root: Node) -> int:
    depth, level = 0, [root]
    while level:
        depth, level = depth + 1, [child for node in level for child in children(node)]
    return depth


def scope_of(node: Select) -> str | None:
    """Return the scope in lower case: "target" for `TARGET.Cpus`."""
    return node.base.name.lower() if isinstance(node.base, Name) and not node.base.outermost else None


def as_conditional(node: Node) -> Conditional | None:
    """Return the node as a Conditional if it is one, written with `?` and `:` or as ifThenElse."""
    if isinstance(node, Call) and node.name.lower() == "ifthenelse" and len(node.arguments) == 3:
        return Conditional([(node.arguments[0], node.arguments[1])], node.arguments[2])
    return node if isinstance(node, Conditional) else None
