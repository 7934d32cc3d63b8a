"""A slot type's shares of the machine, as in `cpus=2, memory=25%`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from pybatchd.common.config import values

# A share is a fraction of the machine, an amount, or None for an equal part of what the other slots leave.
Share: TypeAlias = "Fraction | int | None"

RESOURCE_PREFIX = "MACHINE_RESOURCE_"
_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
# Each may be shortened, as in "mem". HTCondor reads only the first letter, and so takes "cuda" for Cpus.
_STANDARD = {
    "cpus": "Cpus",
    "cores": "Cpus",
    "memory": "Memory",
    "ram": "Memory",
    "diskspace": "Disk",
    "swap": "Swap",
    "virtualmemory": "Swap",
}
_UNIT_KIB = {"k": 1, "m": 2**10, "g": 2**20, "t": 2**30}
_MEASURED_IN_KIB = {"Memory": 2**10, "Disk": 1, "Swap": 1}
AMBIGUOUS_COMMA = "Write a number without a comma, or put a space after a comma that divides a list."
_SHARE_FORMS = "Write shares such as `cpus=2, memory=25%, disk=1/4` or `auto`."


def parse_shares(text: str, resources: Sequence[str]) -> dict[str, Share]:
    if comma := re.search(r"\d+,\d+(?![\d/])", text):
        raise values.BadValue(f'has "{comma[0]}", which may be one number or two', AMBIGUOUS_COMMA)
    by_lower_name = {name.lower(): name for name in resources}
    shares: dict[str, Share] = {}
    rest: Share = None
    for item in _items(text):
        word, named, share = item.rpartition("=")
        if named:
            name = by_lower_name.get(word.lower()) or standard_resource(word)
            if name is None:
                remedy = f"Define it with {RESOURCE_PREFIX}{word}, or use one of {', '.join(resources)}."
                raise values.BadValue(f'names an unknown resource, "{word}"', remedy)
            shares[name] = _parse_share(share, name)
        elif isinstance(rest := _parse_share(share, ""), int):
            raise values.BadValue(f"does not say what {share} is an amount of", _SHARE_FORMS)
    return dict.fromkeys(resources, rest) | shares


def standard_resource(word: str) -> str | None:
    return next((name for full, name in _STANDARD.items() if word and full.startswith(word.lower())), None)


def _items(text: str) -> list[str]:
    """Split `cpus = 2 memory = 1 GB, 1 / 4` into `cpus=2`, `memory=1GB` and `1/4`."""
    separated = re.sub(r"(?<=[\w%)])\s+(?=[A-Za-z_]\w*\s*=)|\n", ",", text)
    return [item for part in separated.split(",") if (item := "".join(part.split()))]


def _parse_share(text: str, resource: str) -> Share:
    if text.lower() in ("auto", "automatic"):
        return None
    if match := re.fullmatch(_NUMBER + "%", text):
        return Fraction(match[1]) / 100
    if (match := re.fullmatch(f"{_NUMBER}/{_NUMBER}", text)) and Fraction(match[2]):
        return Fraction(match[1]) / Fraction(match[2])
    if resource in _MEASURED_IN_KIB and (match := re.fullmatch(_NUMBER + "([kmgt])(?:i?b)?", text.lower())):
        return int(Fraction(match[1]) * _UNIT_KIB[match[2]] / _MEASURED_IN_KIB[resource])
    try:
        if text and (amount := values.integer(text)) >= 0:
            return amount
    except values.BadValue:
        pass
    raise values.BadValue(f'has a share that cannot be read, "{text}"', _SHARE_FORMS)


def divide(total: int, shares: Sequence[Share], least: int = 0) -> list[int]:
    """Divide `total` among slots by their shares, and return each slot's amount."""
    fixed = [max(int(total * share), least) if isinstance(share, Fraction) else share for share in shares]
    left = max(total - sum(amount or 0 for amount in fixed), 0)
    takers = fixed.count(None)
    # The first slots get one more each where the division leaves a remainder.
    equal = (max((left + takers - 1 - turn) // takers, least) for turn in range(takers))
    return [next(equal) if amount is None else amount for amount in fixed]
