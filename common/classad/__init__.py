"""HTCondor's ClassAd language.

An ad stores an expression as text. At its first evaluation, `lexer` and `parser` turn the text into a `tree`,
and `compiler` turns the tree into closures, which are cached by text. `evaluation` holds the state and the
limits of one evaluation, and `functions` has the built-in functions.

The parser and the evaluator are imported on first use, so that commands start quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from pybatchd.common.classad.ad import ClassAd, load_evaluator
from pybatchd.common.classad.literals import quote
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Decision, Expr, ParseError, Value

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Attribute",
    "ClassAd",
    "Decision",
    "Expr",
    "ParseError",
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
    """Return the text as an expression. Raises ParseError if its syntax is wrong."""
    from pybatchd.common.classad.parser import tree_of

    tree_of(text)
    return Expr(text)


def parse_line_form(text: str) -> Expr:
    """Like `parse`, for submit files and `name = value` lines: a backslash escapes only a double quote."""
    from pybatchd.common.classad.parser import parse_tree
    from pybatchd.common.classad.printer import print_tree

    return Expr(print_tree(parse_tree(text, line_form=True)))


def attribute_from(expr: Expr) -> Attribute:
    """Return the Python value of a plain literal, or any other expression unchanged."""
    from pybatchd.common.classad.parser import literal_in

    literal = literal_in(expr.text)
    return expr if literal is None else literal


def unparse(value: Attribute | Value) -> str:
    """Return text that parses back to the same attribute or value."""
    from pybatchd.common.classad.printer import print_value

    return value.text if isinstance(value, Expr) else print_value(value)


def evaluate(
    attribute: Attribute, my: ClassAd | None = None, target: ClassAd | None = None, now: float | None = None
) -> Value:
    """Evaluate an attribute. Bad syntax, a circular reference and an exceeded limit all give ERROR."""
    return load_evaluator()(attribute, my, target, now) if isinstance(attribute, Expr) else attribute


def holds(
    attribute: Attribute | None, my: ClassAd | None, target: ClassAd | None = None, now: float | None = None
) -> bool:
    """Whether the attribute evaluates to true or to a number other than zero."""
    value = load_evaluator()(attribute, my, target, now) if isinstance(attribute, Expr) else attribute
    return value is True or (isinstance(value, (int, float)) and value != 0)


def decide(
    attribute: Attribute, my: ClassAd | None, target: ClassAd | None = None, now: float | None = None
) -> Decision:
    """Evaluate a policy as `holds` does, and explain a result that is neither a boolean nor a number."""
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
    """Return `names` and every attribute that they refer to, directly or not, all in lower case."""
    reached = {name.lower() for name in names}
    pending = list(reached)
    while pending:
        attribute = ad.find(pending.pop())
        if isinstance(attribute, Expr):
            pending.extend(attribute.references - reached)
            reached |= attribute.references
    return reached


def set_debug_sink(sink: Callable[[str], None] | None) -> None:
    """Set the function that receives the output of `debug(expr)`. With None, nothing is traced."""
    from pybatchd.common.classad.evaluation import Evaluation

    Evaluation.debug_sink = sink
