"""Ads as HTCondor's tools print them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TypeAlias

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.classad import attribute_from, parse_line_form
from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.parser import parse_tree, tree_of
from pybatchd.common.classad.printer import LINE_FORM, NATIVE, print_name, print_tree, print_value
from pybatchd.common.classad.tree import ListOf, Literal, Name, Node, Record
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Expr, ParseError

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*|'(?:[^'\\]|\\.)*')\s*=(.*)", re.ASCII)
_LONGEST_REMEMBERED = 1000


def _sorted_items(ad: ClassAd) -> list[tuple[str, Attribute]]:
    return sorted(ad.items(), key=lambda item: item[0].lower())


def format_attribute(attribute: Attribute) -> str:
    """Format the right side of a `Name = value` line. Line breaks in strings are escaped."""
    return print_value(attribute, LINE_FORM)


def format_long(ad: ClassAd) -> str:
    """Format the ad as `Name = value` lines, each ending in a newline."""
    return "".join(format_each(ad, _long_line))


def format_each(ad: ClassAd, line: Callable[[str, Attribute], str]) -> list[str]:
    """Return what `line` makes of each attribute, in order of name."""
    remembered = _remembering(line)
    return [
        # Floats are not cached, because 0.0 and -0.0 would share a cache entry.
        line(name, attribute)
        if isinstance(attribute, float) or len(name) + len(str(attribute)) > _LONGEST_REMEMBERED
        else remembered(name, attribute)
        for name, attribute in _sorted_items(ad)
    ]


def _long_line(name: str, attribute: Attribute) -> str:
    return f"{print_name(name)} = {format_attribute(attribute)}\n"


@cache
def _remembering(line: Callable[[str, Attribute], str]) -> Callable[[str, Attribute], str]:
    """Cache the lines, because the jobs of a cluster, or the slots of a machine, differ in only a few."""
    return lru_cache(maxsize=1024, typed=True)(line)


def parse_long(text: str, path: str) -> list[ClassAd]:
    """Read ads of `Name = value` lines. A blank line ends an ad, and `#` starts a line of comment."""
    ads: list[dict[str, Attribute]] = [{}]
    for number, raw_line in enumerate(text.split("\n"), start=1):
        line = raw_line.strip()
        if not line:
            ads.append({})
        elif not line.startswith("#"):
            name, attribute = _parse_line(line, Location(path, number))
            # Moving the name to the end makes it win over an earlier line in another letter case.
            ads[-1].pop(name, None)
            ads[-1][name] = attribute
    return [ClassAd(attributes) for attributes in ads if attributes]


def _parse_line(line: str, where: Location) -> tuple[str, Attribute]:
    match = _ASSIGNMENT.fullmatch(line)
    try:
        if match and isinstance(name := parse_tree(match[1]), Name):
            return name.name, attribute_from(parse_line_form(match[2]))
    except ParseError as error:
        raise UserError(
            f"Cannot read {line[:60]!r}: {error.problem}.", "Correct the expression.", where
        ) from None
    raise UserError(f"{line[:60]!r} does not set an attribute.", "Write each as Name = value.", where)


def to_json(ad: ClassAd) -> dict[str, Json]:
    """Convert an ad for JSON. Anything but a literal, a list or an ad becomes the string `/Expr(text)/`."""
    return {name: attribute_json(attribute) for name, attribute in _sorted_items(ad)}


def attribute_json(attribute: Attribute) -> Json:
    if not isinstance(attribute, Expr):
        return _tree_json(Literal(attribute))
    try:
        return _tree_json(tree_of(attribute.text))
    except ParseError:
        return _tree_json(Literal(ERROR))


def _tree_json(node: Node) -> Json:
    match node:
        case Literal(int() | str() as value):
            return value
        case Literal(float() as real) if math.isfinite(real):
            return real
        case Literal(special) if special is UNDEFINED:
            return None
        case ListOf(members):
            return [_tree_json(member) for member in members]
        case Record(fields):
            return {name: _tree_json(field) for name, field in fields}
    return f"/Expr({print_tree(node, NATIVE)})/"
