"""Absolute and relative times as text."""

from __future__ import annotations

import calendar
import re
import time

from pybatchd.common.base.durations import split_duration
from pybatchd.common.classad.values import AbsTime, RelTime

_LONGEST_TEXT = 100
_ZONE = re.compile(r"(?:[zZ]|([+-])(\d\d):?(\d\d))\s*\Z", re.ASCII)
_DATE = re.compile(r"\D*(\d{4})" + r"(?:\D*(\d\d))?" * 5 + r"\D*", re.ASCII)
# This is matched against the reversed text, because the last colon always comes before the seconds.
_REVERSED_DURATION = re.compile(r"s?(\d*\.\d*|\d*)(?:[m:](\d*))?(?:[h:](\d*))?(?:[d+](\d*))?(-?)", re.ASCII)


def local_time(seconds: int) -> AbsTime:
    try:
        return AbsTime(seconds, time.localtime(seconds).tm_gmtoff)
    except OSError:
        raise ValueError("the time is out of range") from None


def wall_clock(moment: AbsTime) -> time.struct_time:
    return time.gmtime(moment.seconds + moment.offset)


def abs_time_text(moment: AbsTime) -> str:
    hours, minutes = divmod(abs(moment.offset) // 60, 60)
    sign = "+" if moment.offset > 0 else "-"
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', wall_clock(moment))}{sign}{hours:02}:{minutes:02}"


def rel_time_text(duration: RelTime) -> str:
    days, hours, minutes, seconds = split_duration(int(duration.seconds))
    text = f"{seconds + abs(duration.seconds) % 1:02g}"
    if days or hours or minutes:
        text = f"{minutes:02}:{text}"
    if days or hours:
        text = f"{hours:02}:{text}"
    return ("-" if duration.seconds < 0 else "") + (f"{days}+" if days else "") + text


def parse_abs_time(text: str) -> AbsTime | None:
    """Parse ISO 8601 with any separators. Without a zone, the time is local."""
    if len(text) > _LONGEST_TEXT:
        return None
    zone = _ZONE.search(text)
    date = _DATE.fullmatch(text[: zone.start()] if zone else text)
    if date is None:
        return None
    year, month, day, hour, minute, second = (int(field or 0) for field in date.groups())
    years, month_index = divmod(month - 1 if date[2] else 0, 12)
    fields = (year + years, month_index + 1, day, hour, minute, second)
    offset = int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60 if zone else 0
    offset = -offset if zone and zone[1] == "-" else offset
    try:
        if zone is None:
            return local_time(int(time.mktime((*fields, 0, 0, -1))))
        return AbsTime(calendar.timegm(fields) - offset, offset)
    except (ValueError, OverflowError):
        return None


def parse_rel_time(text: str) -> RelTime | None:
    """Parse `1+02:03:04.5` or `1d 2h 3m 4.5s`, with the quirks of HTCondor's relTime()."""
    match = _REVERSED_DURATION.fullmatch("".join(text.lower().split())[::-1])
    if match is None or len(text) > _LONGEST_TEXT:
        return None
    seconds, minutes, hours, days = (float("0" + (field or "")[::-1]) for field in match.groups()[:4])
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return RelTime(-total if match[5] else total)
