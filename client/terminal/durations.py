"""Lengths of time on a command line."""

import re

from pybatchd.common.errors import UserError

_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_S = 365 * 86400


def seconds_in(text: str, flag: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([smhd]?)", text.lower(), re.ASCII)
    seconds = float(match[1]) * _UNITS_S[match[2]] if match else 0
    if not 0 < seconds <= _LONGEST_S:
        raise UserError(f'--{flag} needs a time up to 365d, not "{text}".', "Give such as 90, 10m, 2h or 7d.")
    return seconds
