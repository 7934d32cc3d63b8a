"""Formats times as HTCondor's tables do, and makes users' text safe for a terminal."""

from __future__ import annotations

import time

from pybatchd.common.base.durations import split_duration
from pybatchd.common.base.printable import printable as printable


def show_date(seconds: float) -> str:
    """Format a date as in ` 3/9  11:20`, always 11 characters wide."""
    try:
        moment = time.localtime(seconds) if seconds > 0 else None
    except (OverflowError, OSError, ValueError):
        moment = None
    if moment is None:
        return "    ???    "
    return f"{moment.tm_mon:>2}/{moment.tm_mday:<2} {moment.tm_hour:02}:{moment.tm_min:02}"


def show_duration(seconds: float) -> str:
    """Format days, hours, minutes and seconds as in `  0+01:06:40`."""
    days, hour, minute, second = split_duration(int(seconds) if 0 < seconds < 2**63 else 0)
    return f"{days:>3}+{hour:02}:{minute:02}:{second:02}"


def show_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
