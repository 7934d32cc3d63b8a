"""The clauses of a Requirements expression, and who wrote each."""

from __future__ import annotations

import re
from typing import NamedTuple

from pybatchd.common.classad import Attribute, Expr, ParseError
from pybatchd.common.classad.printer import print_tree
from pybatchd.common.classad.tracing import attribute_tree
from pybatchd.common.classad.tree import Chain, Literal, Node, Parenthesized

# A submit puts the user's expression first, in brackets. If there is none, it starts with this.
_OUR_FIRST = re.compile(r'\(TARGET\.Arch == "[^"]*"\)')
_ALWAYS_OURS = "(TARGET.Cpus >= RequestCpus)"


class Clause(NamedTuple):
    node: Node
    # Whether the submit added it, for a request, the platform or the files.
    is_added: bool = False

    def __str__(self) -> str:
        return print_tree(self.node)


def clauses_of(requirements: Attribute) -> list[Clause]:
    """Return the parts that must all hold. An expression that no submit completed is all the user's."""
    try:
        parts = _operands(attribute_tree(requirements))
    except ParseError:
        return [Clause(Literal(False))]
    texts = list(map(print_tree, parts))
    is_completed = _ALWAYS_OURS in texts
    return [
        Clause(node, is_completed and (index > 0 or bool(_OUR_FIRST.fullmatch(texts[0]))))
        for index, part in enumerate(parts)
        for node in conjuncts(part)
    ]


def joined(clauses: list[Clause]) -> Expr:
    """Return the expression that has these clauses."""
    users = " && ".join(f"({clause})" for clause in clauses if not clause.is_added)
    added = [f"({clause})" for clause in clauses if clause.is_added]
    return Expr(" && ".join([f"({users})", *added] if users else added) or "true")


def conjuncts(node: Node) -> list[Node]:
    while isinstance(node, Parenthesized):
        node = node.inner
    parts = _operands(node)
    return [node] if len(parts) == 1 else [each for part in parts for each in conjuncts(part)]


def _operands(node: Node) -> list[Node]:
    return list(node.operands) if isinstance(node, Chain) and node.operators[0] == "&&" else [node]
