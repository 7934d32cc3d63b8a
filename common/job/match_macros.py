"""`$$(Name)`, `$$(Name:default)` and `$$([expression])`: values taken from the slot at match time."""

from __future__ import annotations

import re

from pybatchd.common.classad import (
    ERROR,
    UNDEFINED,
    Attribute,
    ClassAd,
    Expr,
    attribute_from,
    evaluate,
    unparse,
)
from pybatchd.common.errors import UserError

_MATCH_MACRO = re.compile(
    r"\$\$\((?:\[(?P<expression>.*?)\]|(?P<name>[A-Za-z_][\w.]*)(?::(?P<default>[^)]*))?)\)"
)
# These quote other text, such as the very macro that could not be filled in.
_REASONS = frozenset({"holdreason", "lastholdreason", "releasereason", "removereason", "vacatereason"})


def expand_match_macros(job_ad: ClassAd, slot_ad: ClassAd) -> dict[str, Attribute]:
    """The attributes that `$$()` changes. Raises UserError if one has no value."""
    changed: dict[str, Attribute] = {}
    for name, attribute in job_ad.items():
        text = attribute.text if isinstance(attribute, Expr) else attribute
        if not isinstance(text, str) or "$$(" not in text or name.lower() in _REASONS:
            continue
        filled = _MATCH_MACRO.sub(lambda macro: _replacement(macro, job_ad, slot_ad), text)
        if filled != text:
            changed[name] = attribute_from(Expr(filled)) if isinstance(attribute, Expr) else filled
    return changed


def matched_values(job_ad: ClassAd, slot_ad: ClassAd) -> dict[str, Attribute]:
    """`MATCH_Name` for each `$$(Name)` that the slot fills in."""
    texts = (each.text if isinstance(each, Expr) else str(each) for _, each in job_ad.items())
    names = {macro["name"] for text in texts for macro in _MATCH_MACRO.finditer(text) if macro["name"]}
    values = {name: slot_ad.evaluate(name, job_ad) for name in names if name.isidentifier()}
    return {f"MATCH_{name}": value for name, value in values.items() if isinstance(value, int | float | str)}


def _replacement(macro: re.Match[str], job_ad: ClassAd, slot_ad: ClassAd) -> str:
    name = macro["name"]
    if name is None:
        value = evaluate(Expr(macro["expression"]), job_ad, slot_ad)
    elif name.upper() == "DOLLARDOLLAR":
        return "$$"
    elif name in slot_ad:
        value = slot_ad.evaluate(name, job_ad)
    else:
        value = job_ad.evaluate(name, slot_ad)
    if value is not UNDEFINED and value is not ERROR:
        return value if isinstance(value, str) else unparse(value)
    if macro["default"] is not None:
        return macro["default"]
    raise UserError(
        f"{macro[0]} has no value on the matched slot.",
        "Give it a default, as in $$(Name:default), or require the attribute in requirements.",
    )
