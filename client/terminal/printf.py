"""`-format FORMAT EXPR`, which prints one value through a printf format."""

from __future__ import annotations

import math
import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ERROR, UNDEFINED, ClassAd
from pybatchd.terminal.display import show_date, show_duration
from pybatchd.terminal.fields import Field, show_value

_FORMAT = re.compile(
    r"""(?P<before>(?>(?:[^%]|%%)*))
    (?: %(?P<shape>[-+ #0]*+\d{0,4}(?:\.\d{0,4})?) [hlLqjzt]{0,2} (?P<kind>[diuxXocfFeEgGsvVrRTY])
        (?P<after>(?>(?:[^%]|%%)*)) )?""",
    re.VERBOSE | re.ASCII,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", "\\": "\\", '"': '"'}


class Format:
    def __init__(self, pattern: str, expression: str) -> None:
        match = _FORMAT.fullmatch(re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), pattern))
        if match is None:
            problem = f"-format cannot use {pattern!r}."
            raise UserError(problem, "A format has at most one conversion, such as %s, %d, %.2f or %v.")
        self._before, self._after = ((match[part] or "").replace("%%", "%") for part in ("before", "after"))
        self._shape: str = match["shape"]
        self._kind: str | None = match["kind"]
        self._field = Field(expression)

    def text(self, ad: ClassAd) -> str:
        """Return the formatted text, which is empty if the value does not suit the conversion."""
        if self._kind is None:
            return self._before
        converted = self._convert(self._kind, ad)
        return "" if converted is None else self._before + converted + self._after

    def _convert(self, kind: str, ad: ClassAd) -> str | None:
        as_text = f"%{self._shape}s"
        if kind in "rR":
            return as_text % self._field.unevaluated(ad)
        value = self._field.value(ad)
        if kind in "vV" or (kind == "s" and value is not UNDEFINED and value is not ERROR):
            return as_text % show_value(value, quoted=kind == "V")
        if not isinstance(value, int | float):
            return None
        if kind in "fFeEgG":
            return f"%{self._shape}{kind}" % value
        if not math.isfinite(value) or (kind == "c" and not 0 <= value < 128):
            return None
        if kind in "TY":
            return as_text % (show_duration if kind == "T" else show_date)(value)
        return f"%{self._shape}{kind}" % int(value)
