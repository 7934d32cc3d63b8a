"""Strings and reals as source text."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache

# These are constants only in the line form, which users write. `MY.no` and `'no'` still name attributes.
YES_AND_NO = {"yes": True, "no": False}
NAMED_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def octal_escapes(codes: Iterable[int]) -> dict[int, str]:
    """Return a `str.translate` table that writes these characters as octal escapes."""
    return {code: "".join(f"\\{byte:03o}" for byte in to_bytes(chr(code))) for code in codes}


@cache
def _control_escapes() -> dict[int, str]:
    # str.splitlines also breaks lines at the last two.
    controls = octal_escapes([*range(1, 32), *range(0x7F, 0xA0), 0x2028, 0x2029])
    return controls | {ord(character): "\\" + letter for letter, character in NAMED_ESCAPES.items()}


@cache
def _literal_escapes() -> dict[int, str]:
    # NUL stays as it is: the language has no escape for it.
    return _control_escapes() | octal_escapes(range(0xDC80, 0xDD00))


@cache
def _line_escapes() -> dict[int, str]:
    return _control_escapes() | {0: "\\000", ord("\t"): "\t"}


def quote(text: str, mark: str = '"') -> str:
    """Return the text as a string literal, which is always on one line."""
    text = text.replace("\\", "\\\\").replace(mark, "\\" + mark)
    return mark + (text if text.isprintable() else text.translate(_literal_escapes())) + mark


def quote_line_form(text: str) -> str:
    """Quote a string for a `name = value` line, where a backslash stands for itself."""
    text = text.replace('"', '\\"')
    return '"' + (text if text.isprintable() else text.translate(_line_escapes())) + '"'


def real_text(number: float, pattern: str = "%r") -> str:
    """Format a real so that it cannot be mistaken for an integer."""
    if math.isnan(number):
        return 'real("NaN")'
    if math.isinf(number):
        return 'real("INF")' if number > 0 else 'real("-INF")'
    text = pattern % number if number else repr(number)
    return text + ".0" if text.lstrip("-").isdigit() else text


def to_bytes(text: str) -> bytes:
    """Return the bytes that HTCondor would hold for the string."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fold_case(text: str) -> str:
    """Return a key that compares as C's strcasecmp does: by bytes, with only A to Z folded."""
    return text.lower() if text.isascii() else to_bytes(text).lower().decode("latin-1")
