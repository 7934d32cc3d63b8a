"""The lists of file names in a job's ad."""

from __future__ import annotations

import re

from pybatchd.common.errors import UserError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_REMAP_SEPARATOR = re.compile(r"(?<!\\);")
_REMAP_EQUALS = re.compile(r"(?<!\\)=")
_REMAP_ESCAPE = re.compile(r"\\([;=])")


def split_file_list(text: str) -> list[str]:
    """The names in a list such as `TransferInput`. Only commas separate, so a name may hold spaces."""
    return [name for part in text.split(",") if (name := part.strip(" \t\r\n"))]


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def parse_remaps(text: str) -> dict[str, str]:
    r"""Read `name = new name; ...`, where `\;` and `\=` are literal. The first rule for a name wins."""
    remaps: dict[str, str] = {}
    for rule in filter(str.strip, _REMAP_SEPARATOR.split(text)):
        sides = [_REMAP_ESCAPE.sub(r"\1", side.strip()) for side in _REMAP_EQUALS.split(rule, maxsplit=1)]
        if len(sides) != 2 or not all(sides):
            raise UserError(
                f'The output remap "{rule.strip()}" is not of the form "name = new name".',
                'Separate rules with semicolons, as in "a.txt = out/a.txt; b.txt = out/b.txt".',
            )
        remaps.setdefault(sides[0], sides[1])
    return remaps
