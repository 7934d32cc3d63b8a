"""Strings and reals as source text."""

from __future__ import annotations

import math

_NAMED_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
# Besides the control characters, those at which str.splitlines breaks a line.
_UNPRINTABLE = [*map(chr, range(32)), "\x7f", "\x85", "\u2028", "\u2029"]
_CONTROL_ESCAPES = {
    ord(character): "".join(f"\\{byte:03o}" for byte in character.encode()) for character in _UNPRINTABLE
} | {ord(character): "\\" + letter for character, letter in _NAMED_ESCAPES.items()}


def escape_controls(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else text.translate(_CONTROL_ESCAPES)


def quote(text: str, mark: str = '"') -> str:
    """A string literal, always on one line."""
    return mark + escape_controls(text.replace("\\", "\\\\").replace(mark, "\\" + mark)) + mark


def quote_line_form(text: str) -> str:
    """A string as `name = value` lines have it, where a backslash stands for itself."""
    return '"' + escape_controls(text.replace('"', '\\"')) + '"'


def real_text(number: float, pattern: str = "%r") -> str:
    """A real that cannot be mistaken for an integer."""
    if math.isnan(number):
        return 'real("NaN")'
    if math.isinf(number):
        return 'real("INF")' if number > 0 else 'real("-INF")'
    text = pattern % number if number else repr(number)
    return text + ".0" if text.lstrip("-").isdigit() else text


def to_bytes(text: str) -> bytes:
    """The bytes that HTCondor would hold for the string."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
