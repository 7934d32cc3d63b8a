"""`$$(Name)`, `$$(Name:default)` and `$$([expression])`: values taken from the slot at match time."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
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

# What `$$(CondorScratchDir)` becomes. Only the starter knows the folder, so it replaces this marker.
SCRATCH_DIR_MARKER = "#CoNdOrScRaTcHdIr#"
MAX_MACROS = 10_000
MAX_FILLED_CHARS = 4 * 2**20

_MATCH_MACRO = re.compile(
    r"\$\$\((?:\[(?P<expression>.*?)\]|(?P<name>[A-Za-z_][\w.]*+)(?::(?P<default>[^)]*+))?)\)", re.DOTALL
)
# These attributes are not expanded, because they may quote the very macro that could not be filled in.
_REASONS = frozenset({"holdreason", "lastholdreason", "releasereason", "removereason", "vacatereason"})


def expand_match_macros(job_ad: ClassAd, slot_ad: ClassAd) -> dict[str, Attribute]:
    """Return the attributes that `$$()` changes. Raises UserError if a macro has no value."""
    changed: dict[str, Attribute] = {}
    if not _mentions_macro(job_ad):
        return changed
    macros = characters = 0
    for name, attribute in job_ad.items():
        text = attribute.text if isinstance(attribute, Expr) else attribute
        if not isinstance(text, str) or "$$(" not in text or name.lower() in _REASONS:
            continue
        pieces, done = [], 0
        for macro in _macros_in(text):
            pieces += [text[done : macro.start()], _replacement(macro, job_ad, slot_ad)]
            macros, characters, done = macros + 1, characters + len(pieces[-1]), macro.end()
            if macros > MAX_MACROS or characters > MAX_FILLED_CHARS:
                raise UserError(
                    f"Its $$() pass the limit of {MAX_MACROS:,} uses or {MAX_FILLED_CHARS:,} characters.",
                    "Use fewer, or read the file $_CONDOR_MACHINE_AD in the job.",
                )
        filled = "".join(pieces) + text[done:]
        if filled != text:
            changed[name] = attribute_from(Expr(filled)) if isinstance(attribute, Expr) else filled
    return changed


def _mentions_macro(ad: ClassAd) -> bool:
    """Whether any attribute contains `$$(`. This check is cheap, and spares most jobs the expansion."""
    for each in ad.stored.values():
        if "$$(" in each if type(each) is str else type(each) is Expr and "$$(" in each.text:
            return True
    return ad.parent is not None and _mentions_macro(ad.parent)


def matched_values(job_ad: ClassAd, slot_ad: ClassAd) -> dict[str, Attribute]:
    """Return the attribute `MATCH_Name` for each `$$(Name)` that the slot fills in."""
    texts = (each.text if isinstance(each, Expr) else str(each) for _, each in job_ad.items())
    names = {macro["name"] for text in texts for macro in _macros_in(text) if macro["name"]}
    values = {name: slot_ad.evaluate(name, job_ad) for name in names if name.isidentifier()}
    return {f"MATCH_{name}": value for name, value in values.items() if isinstance(value, int | float | str)}


def _macros_in(text: str) -> Iterator[re.Match[str]]:
    """Yield the macros. Matching stops at the last `)`, or many unclosed `$$(` would take quadratic time."""
    names_end, expressions_end = text.rfind(")") + 1, text.rfind("])") + 2
    position = 0
    while (start := text.find("$$(", position)) >= 0:
        end = expressions_end if text.startswith("[", start + 3) else names_end
        if macro := _MATCH_MACRO.match(text, start, end):
            yield macro
        position = macro.end() if macro else start + 3


def _replacement(macro: re.Match[str], job_ad: ClassAd, slot_ad: ClassAd) -> str:
    name = macro["name"]
    if name is None:
        value = evaluate(Expr(macro["expression"]), job_ad, slot_ad)
    elif name.upper() == "DOLLARDOLLAR":
        return "$$"
    elif name.upper() == "CONDORSCRATCHDIR":
        return SCRATCH_DIR_MARKER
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
