"""The list after `use CATEGORY :`, and the arguments of its templates."""

from __future__ import annotations

import re

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import limits
from pybatchd.common.macros.lines import excerpt
from pybatchd.common.macros.references import Reference, split, split_outside_brackets


def parse_uses(text: str, where: Location) -> list[tuple[str, str]]:
    """Return each template's name and argument text, from a list such as `A, B(1, 2) C`."""
    uses: list[tuple[str, str]] = []
    for item in split_outside_brackets(text.replace("\t", " "), ","):
        for word in filter(None, split_outside_brackets(item, " ")):
            match = re.fullmatch(r"(\w*)(?:\((.*)\))?", word, re.ASCII | re.DOTALL)
            if not match or not (match[1] or uses):
                raise UserError(
                    f'"{excerpt(word)}" is not the name of a template.',
                    "Write `use CATEGORY : Name` or `use CATEGORY : Name(arguments)`.",
                    where,
                )
            uses.append((match[1] or uses.pop()[0], match[2] or ""))
    return uses


def fill_arguments(template: str, arguments: str) -> str:
    """Replace $(1), $(1:default), $(1?) (1 if given), $(2+) (the second on), $(0) (all), $(0#) (count)."""
    values = split_outside_brackets(arguments, ",") if arguments.strip() else []
    return _filled(template, values, 0)


def _filled(text: str, values: list[str], depth: int) -> str:
    limits.check_depth(depth)
    return "".join(part if isinstance(part, str) else _argument(part, values, depth) for part in split(text))


def _argument(reference: Reference, values: list[str], depth: int) -> str:
    body = _filled(reference.body, values, depth + 1)
    match = re.fullmatch(r"(\d{1,3})([?#+]?)(?::(.*))?", body, re.ASCII | re.DOTALL)
    if reference.function or not match:
        return str(Reference(reference.function, body))
    number, mark = int(match[1]), match[2]
    rest = values[max(number - 1, 0) :]
    value = ",".join(rest if mark == "+" or number == 0 else rest[:1]).strip()
    if mark == "#":
        return str(len(rest))
    if mark == "?":
        return "1" if value else "0"
    return value or match[3] or ""
