"""Lengths of time as people write them, in files and on command lines."""

from __future__ import annotations

import re

from pybatchd.common.base.errors import UserError

DURATION_FORMS = "Write seconds, or a time such as 10m, 2h, 1h30m, 7d or 00:30:00."

_DAY_S = 86400
_LONGEST_FLAG_S = 365 * _DAY_S
_UNITS_S = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", _DAY_S),
        ("w week weeks", 7 * _DAY_S),
    )
    for name in names.split()
}
_NUMBER = r"(\d{1,12}(?:\.\d{1,9})?|\.\d{1,9})"
_PART = _NUMBER + r" *([a-z]+) *"
_CLOCK = r"(?:(\d{1,5})[-+])?(\d{1,6}):([0-5]?\d):([0-5]?\d)"


def parse_duration(text: str) -> float | None:
    """Return the seconds in `90`, `1.5h`, `1h30m`, `2 days`, `00:30:00` or `1-12:00:00`.

    Other text gives None. So does `30:00`, because it means minutes to Slurm and hours to LSF.
    """
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if clock := re.fullmatch(_CLOCK, text, re.ASCII):
        days, hours, minutes, seconds = map(int, clock.groups("0"))
        return float(days * _DAY_S + hours * 3600 + minutes * 60 + seconds)
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", text, re.ASCII):
        return None
    parts = [(float(number), _UNITS_S.get(unit, 0)) for number, unit in re.findall(_PART, text)]
    units = [unit for _, unit in parts]
    if 0 in units or units != sorted(set(units), reverse=True):
        return None
    return round(sum(number * unit for number, unit in parts), 9)


def split_duration(seconds: int) -> tuple[int, int, int, int]:
    """Split a length of time into days, hours, minutes and seconds, ignoring its sign."""
    minutes, seconds = divmod(abs(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return days, hours, minutes, seconds


def parse_duration_flag(text: str, flag: str) -> float:
    """Return the seconds that a command's flag gives. Raises UserError for zero or more than a year."""
    seconds = parse_duration(text)
    if not seconds or seconds > _LONGEST_FLAG_S:
        raise UserError(f'--{flag} needs a time up to 365d, not "{text}".', DURATION_FORMS)
    return seconds
