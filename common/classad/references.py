"""The attributes that an expression reads."""

from __future__ import annotations

from pybatchd.common.classad.limits import TextCache
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.tree import SCOPE_NAMES, Call, Literal, Name, Node, Select, Subscript, walk
from pybatchd.common.classad.values import ParseError


def references_of(text: str) -> frozenset[str]:
    """Return the lower-case names that an expression reads, except computed ones as in `eval(strcat())`."""
    return _REFERENCES[text]


def _collect(text: str) -> frozenset[str]:
    names: set[str] = set()
    pending = [text]
    while pending:
        for node in _nodes(pending.pop()):
            match node:
                case Name(name, _) | Select(_, name) | Subscript(_, Literal(str(name))):
                    names.add(name.lower())
                case Call(name, [Literal(str(source))]) if name.lower() == "eval":
                    pending.append(source)
    return frozenset(names - SCOPE_NAMES)


def _nodes(text: str) -> list[Node]:
    try:
        return list(walk(tree_of(text)))
    except ParseError:
        return []


_REFERENCES = TextCache(_collect)
