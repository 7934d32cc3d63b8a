"""Turns trees and values back into text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import Deferred
from pybatchd.common.classad.lexer import CONSTANT_WORDS, OPERATOR_WORDS
from pybatchd.common.classad.literals import YES_AND_NO, octal_escapes, quote, quote_line_form, real_text
from pybatchd.common.classad.parser import tree_of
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
)
from pybatchd.common.classad.values import AbsTime, Attribute, Expr, ParseError, RelTime, Value

_RESERVED_WORDS = frozenset({*CONSTANT_WORDS, *OPERATOR_WORDS, *YES_AND_NO})


class Style(NamedTuple):
    quote: Callable[[str], str]
    real_pattern: str
    operator_spellings: dict[str, str]
    indented: bool = False


def _quote_ascii(text: str) -> str:
    literal = quote(text)
    if literal.isascii():
        return literal
    return literal.translate(octal_escapes(code for code in map(ord, set(literal)) if code > 127))


# This style parses back to exactly the same value.
EXACT = Style(quote, "%r", {})
# The style of `condor_q -long`.
LINE_FORM = Style(quote_line_form, "%.16G", {})
# The style of HTCondor's string().
NATIVE = Style(_quote_ascii, "%.15E", {operator: word for word, operator in OPERATOR_WORDS.items()})
# The style of HTCondor's unparse().
INDENTED = NATIVE._replace(indented=True)


def print_name(name: str) -> str:
    reserved = name.lower() in _RESERVED_WORDS
    return name if name.isascii() and name.isidentifier() and not reserved else quote(name, "'")


def print_value(value: Value | Attribute | Deferred, style: Style = EXACT) -> str:
    match value:
        case str():
            return style.quote(value)
        case bool():
            return "true" if value else "false"
        case float():
            return real_text(value, style.real_pattern)
        case Expr():
            return _print_text(value.text, style)
        case Deferred():
            return print_tree(value.node, style)
        case list():
            return _braced(style, (print_value(member, style) for member in value))
        case ClassAd():
            return _bracketed(
                style, ((name, print_value(attribute, style)) for name, attribute in value.items())
            )
        case AbsTime() | RelTime():
            return _print_time(value)
    return str(value)


def _print_text(text: str, style: Style) -> str:
    try:
        return print_tree(tree_of(text), style)
    except ParseError:
        return "error"


def _print_time(value: AbsTime | RelTime) -> str:
    from pybatchd.common.classad.times import abs_time_text, rel_time_text

    if isinstance(value, AbsTime):
        return f'absTime("{abs_time_text(value)}")'
    return f'relTime("{rel_time_text(value)}")'


def _braced(style: Style, members: Iterable[str]) -> str:
    return _indented("{}", ",", 3, members) if style.indented else "{ " + ",".join(members) + " }"


def _bracketed(style: Style, fields: Iterable[tuple[str, str]]) -> str:
    # HTCondor sorts an ad's names by length, and then alphabetically.
    ordered = sorted(fields, key=lambda field: (len(field[0]), field[0].lower()))
    parts = [f"{print_name(name)} = {text}" for name, text in ordered]
    return _indented("[]", "; ", 4, parts) if style.indented else "[ " + "; ".join(parts) + " ]"


def _indented(brackets: str, separator: str, width: int, parts: Iterable[str]) -> str:
    margin = "\n" + " " * width
    inside = separator.join("\n" + part for part in parts).replace("\n", margin + " " * width)
    return margin + brackets[0] + inside + margin + brackets[1]


def print_tree(node: Node, style: Style = EXACT) -> str:
    match node:
        case Literal(value):
            return print_value(value, style)
        case Name(name, outermost):
            return "." * outermost + print_name(name)
        case Select(base, name):
            # Without the space, the dot would be read as part of a number.
            return print_tree(base, style) + " " * isinstance(base, Literal) + "." + print_name(name)
        case Subscript(base, position):
            return f"{print_tree(base, style)}[{print_tree(position, style)}]"
        case Unary(operator, operand):
            text = print_tree(operand, style)
            return operator + " " * (operator == "-" and text[0].isdigit()) + text
        case Chain():
            return _print_chain(node, style)
        case Conditional():
            return _print_conditional(node, style)
        case Call(name, arguments):
            return f"{print_name(name)}({','.join([print_tree(argument, style) for argument in arguments])})"
        case ListOf(members):
            return _braced(style, [print_tree(member, style) for member in members])
        case Record(fields):
            return _bracketed(style, [(name, print_tree(field, style)) for name, field in fields])
        case Parenthesized(inner):
            return f"({print_tree(inner, style)})"


def _print_chain(chain: Chain, style: Style) -> str:
    words = [print_tree(chain.operands[0], style)]
    for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
        words += style.operator_spellings.get(operator, operator), print_tree(operand, style)
    return " ".join(words)


def _print_conditional(conditional: Conditional, style: Style) -> str:
    words: list[str] = []
    for condition, result in conditional.branches:
        words += print_tree(condition, style), "? :" if result is None else f"? {print_tree(result, style)} :"
    return " ".join([*words, print_tree(conditional.otherwise, style)])
