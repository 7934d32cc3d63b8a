"""Reads ads from text or a file, as `name = value` lines or in brackets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import IO, Any

from pybatchd.api.bindings.ads import ClassAd, ClassAdParseError
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad.formats import parse_long

Source = str | bytes | IO[Any]

# Brackets in strings and comments do not count.
_BRACKETS = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//.*|/\*[\s\S]*?\*/|(\[)|(\])""")


class ParserType(IntEnum):
    Auto = -1
    Old = 0
    New = 3


def parse_ads(source: Source, parser: ParserType, kind: type[ClassAd]) -> Iterator[ClassAd]:
    """Yield the ads. A file is read by lines and only as far as needed, so that the next call can go on."""
    if isinstance(source, str | bytes):
        lines: Iterable[str] = (f"{line}\n" for line in _text(source).split("\n"))
    else:
        lines = iter(lambda: _text(source.readline()), "")
    gathered: list[str] = []
    depth = 0
    for line in lines:
        if not gathered and (not line.strip() or line.lstrip().startswith(("#", "//"))):
            continue
        if parser == ParserType.Auto:
            parser = ParserType.New if line.lstrip().startswith(("[", "/")) else ParserType.Old
        if parser == ParserType.Old:
            gathered.append(line)
            if not line.strip():
                yield _from_lines(gathered, kind)
                gathered = []
            continue
        start = 0
        for match in _BRACKETS.finditer(line):
            depth += bool(match[1]) - bool(match[2])
            if match[2] and depth <= 0:
                yield kind("".join([*gathered, line[start : match.end()]]))
                gathered, start = [], match.end()
        if gathered or (line[start:].strip() and not line[start:].lstrip().startswith("//")):
            gathered.append(line[start:])
    if gathered:
        yield _from_lines(gathered, kind) if parser == ParserType.Old else kind("".join(gathered))


def parse_one(source: Source, parser: ParserType, kind: type[ClassAd]) -> ClassAd:
    """Return all the ads merged into one."""
    merged = kind()
    for ad in parse_ads(source, parser, kind):
        merged._ad.update(ad._ad)
    return merged


def _text(data: str | bytes) -> str:
    return data if isinstance(data, str) else data.decode(errors="surrogateescape")


def _from_lines(lines: list[str], kind: type[ClassAd]) -> ClassAd:
    try:
        return kind._of(parse_long("".join(lines), "the ad")[0])
    except UserError as error:
        raise ClassAdParseError(error.problem) from None
