"""Expressions from a command line. Plain attribute names, the usual case, never load the parser."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import UNDEFINED, ClassAd, Expr, ParseError, Value, evaluate, parse_line_form

_NOT_ATTRIBUTES = {"true", "false", "undefined", "error", "is", "isnt", "currenttime"}


def parse_argument(text: str, what: str) -> Expr:
    try:
        return parse_line_form(text)
    except ParseError as error:
        shown = text if len(text) <= 80 else text[:77] + "..."
        remedy = """Strings need double quotes, kept from the shell like this: 'Owner == "ann"'"""
        raise UserError(f"{what} {shown!r} does not parse: {error}.", remedy) from None


def is_attribute_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and text.lower() not in _NOT_ATTRIBUTES


def known_attributes(noun: str) -> frozenset[str]:
    """Return the attributes that the pool itself can give a "job", a "slot" or any "ad"."""
    from pybatchd.common.submit import attribute_names as names

    return {"job": names.JOB_ATTRIBUTES, "slot": names.SLOT_ATTRIBUTES}.get(noun, names.KNOWN_ATTRIBUTES)


def likely_meant(name: str, noun: str) -> str | None:
    """Return the known attribute that `name` is a misspelling of, if any."""
    from pybatchd.common.base.spelling import nearest

    meant = nearest(name, known_attributes(noun))
    return None if meant is None or meant.lower() == name.lower() else meant


class Field:
    """An attribute name or an expression, to be evaluated in each ad."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._expression = None if is_attribute_name(text) else parse_argument(text, "the expression")
        self.names = sorted(self._expression.references) if self._expression else [text]

    def value(self, ad: ClassAd) -> Value:
        return evaluate(self._expression, ad) if self._expression else ad.evaluate(self._text)

    def unevaluated(self, ad: ClassAd) -> str:
        attribute = self._expression or ad.get(self._text)
        return show_value(UNDEFINED if attribute is None else attribute, quoted=True)


def show_value(value: Value | Expr, *, quoted: bool = False) -> str:
    if type(value) is int or value is UNDEFINED or (type(value) is str and not quoted):
        return str(value)
    from pybatchd.common.classad.printer import LINE_FORM, print_value

    return print_value(value, LINE_FORM)
