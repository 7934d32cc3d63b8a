"""HTCondor's ClassAd language. The parser and the evaluator load on first use, so commands start quickly."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from pybatchd.common.classad.ad import ClassAd, load_evaluator
from pybatchd.common.classad.literals import quote
from pybatchd.common.classad.values import (
    ERROR,
    UNDEFINED,
    AbsTime,
    Attribute,
    Decision,
    Expr,
    ParseError,
    RelTime,
    Value,
)

__all__ = [
    "ERROR",
    "UNDEFINED",
    "AbsTime",
    "Attribute",
    "ClassAd",
    "Decision",
    "Expr",
    "ParseError",
    "RelTime",
    "Value",
    "attribute_from",
    "decide",
    "evaluate",
    "holds",
    "matches",
    "parse",
    "parse_line_form",
    "quote",
    "referenced_closure",
    "set_debug_sink",
    "unparse",
]


def parse(text: str) -> Expr:
    """Checks the syntax, and raises ParseError."""
    from pybatchd.common.classad.parser import tree_of

    tree_of(text)
    return Expr(text)


def parse_line_form(text: str) -> Expr:
    """Like `parse`, for submit files and `name = value` lines: a backslash escapes only a double quote."""
    from pybatchd.common.classad.parser import parse_tree
    from pybatchd.common.classad.printer import print_tree

    return Expr(print_tree(parse_tree(text, line_form=True)))


def attribute_from(expr: Expr) -> Attribute:
    """The Python value of a plain literal. Any other expression stays as it is."""
    from pybatchd.common.classad.parser import literal_in

    literal = literal_in(expr.text)
    return expr if literal is None else literal


def unparse(value: Attribute | Value) -> str:
    """Text that parses back to the same attribute or value."""
    from pybatchd.common.classad.printer import print_value

    return value.text if isinstance(value, Expr) else print_value(value)


def evaluate(
    attribute: Attribute, my: ClassAd | None = None, target: ClassAd | None = None, now: float | None = None
) -> Value:
    """Never raises: bad syntax, a circular reference and a passed limit all give ERROR."""
    return load_evaluator()(attribute, my, target, now) if isinstance(attribute, Expr) else attribute


def holds(
    attribute: Attribute | None, my: ClassAd | None, target: ClassAd | None = None, now: float | None = None
) -> bool:
    """True and numbers other than zero are yes. All else is no."""
    value = load_evaluator()(attribute, my, target, now) if isinstance(attribute, Expr) else attribute
    return value is True or (isinstance(value, (int, float)) and value != 0)


def decide(
    attribute: Attribute, my: ClassAd | None, target: ClassAd | None = None, now: float | None = None
) -> Decision:
    """The answer of `holds`, and the attribute at fault if there is neither a boolean nor a number."""
    value = evaluate(attribute, my, target, now)
    if isinstance(value, (int, float)):
        return Decision(value != 0)
    from pybatchd.common.classad.diagnosis import find_fault

    return Decision(False, find_fault(attribute, my, target, now))


def matches(a: ClassAd, b: ClassAd, now: float | None = None) -> bool:
    """Whether the Requirements of each ad hold against the other."""
    accepts = _load_matcher()
    return accepts(a, b, now) and accepts(b, a, now)


@cache
def _load_matcher() -> Callable[[ClassAd, ClassAd, float | None], bool]:
    from pybatchd.common.classad.evaluator import accepts

    return accepts


def referenced_closure(ad: ClassAd, names: Iterable[str]) -> set[str]:
    """Those names in lower case, and all that they reach through the ad's expressions."""
    reached = {name.lower() for name in names}
    pending = list(reached)
    while pending:
        attribute = ad.find(pending.pop())
        if isinstance(attribute, Expr):
            pending.extend(attribute.references - reached)
            reached |= attribute.references
    return reached


def set_debug_sink(sink: Callable[[str], None] | None) -> None:
    """Says where `debug(expr)` sends its lines. With no sink, `debug` only evaluates."""
    from pybatchd.common.classad.evaluation import Evaluation

    Evaluation.debug_sink = sink
