"""Functions of time."""

from __future__ import annotations

import calendar
import math
import re
import time
from collections.abc import Callable
from functools import partial

from pybatchd.common.base.durations import split_duration
from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import NO_AD, Evaluation, mismatch, select
from pybatchd.common.classad.functions.conversions import as_integer
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.operators import duration, instant
from pybatchd.common.classad.times import (
    local_time,
    parse_abs_time,
    parse_rel_time,
    wall_clock,
)
from pybatchd.common.classad.values import ERROR, AbsTime, Attribute, RelTime, Value

_LONGEST_FORMATTED = 1022
_WIDE_FIELD = re.compile(r"%[-_^#0]*[1-9]\d{3}")
_CALENDAR_FIELDS = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
_DURATION_FIELDS = ("Days", "Hours", "Minutes", "Seconds")

builtin("time")(lambda evaluation: evaluation.clock())
builtin("currentTime")(lambda evaluation: local_time(evaluation.clock()))
builtin("timeZoneOffset")(lambda evaluation: RelTime(float(local_time(evaluation.clock()).offset)))
builtin("dayTime")(lambda evaluation: RelTime(float(sum(local_time(evaluation.clock())) % 86400)))


def _seconds(value: Value) -> float:
    if isinstance(value, (AbsTime, RelTime)):
        return value.seconds
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return value
    raise ValueError("not a time")


def _moment(value: Value) -> AbsTime:
    return value if isinstance(value, AbsTime) else local_time(int(_seconds(value)))


@builtin("absTime", object, object, optional=2)
def _abs_time(evaluation: Evaluation, value: Value | None = None, zone: Value | None = None) -> Value:
    if isinstance(zone, AbsTime):
        return ERROR
    offset = None if zone is None else int(_seconds(zone))
    if isinstance(value, str):
        parsed = parse_abs_time(value)
        return ERROR if parsed is None else instant(*parsed)
    if value is None or isinstance(value, AbsTime):
        return local_time(evaluation.clock()) if value is None else value
    if not isinstance(value, (int, float, RelTime)):
        return mismatch(value)
    moment = _moment(value)
    return instant(moment.seconds, moment.offset if offset is None else offset)


@builtin("relTime", object)
def _rel_time(evaluation: Evaluation, value: Value) -> Value:
    if isinstance(value, str):
        return parse_rel_time(value) or ERROR
    return duration(_seconds(value)) if isinstance(value, (int, float, AbsTime, RelTime)) else mismatch(value)


def _field(
    of_moment: Callable[[time.struct_time], int] | None,
    duration_index: int | None,
    evaluation: Evaluation,
    value: Value,
) -> Value:
    if isinstance(value, AbsTime) and of_moment is not None:
        return of_moment(wall_clock(local_time(value.seconds)))
    if isinstance(value, RelTime) and duration_index is not None:
        part = split_duration(int(value.seconds))[duration_index]
        return -part if value.seconds < 0 else part
    return ERROR


builtin("getYear", object)(partial(_field, lambda clock: clock.tm_year, None))
builtin("getMonth", object)(partial(_field, lambda clock: clock.tm_mon, None))
builtin("getDayOfYear", object)(partial(_field, lambda clock: clock.tm_yday - 1, None))
builtin("getDayOfMonth", object)(partial(_field, lambda clock: clock.tm_mday, None))
builtin("getDayOfWeek", object)(partial(_field, lambda clock: (clock.tm_wday + 1) % 7, None))
builtin("getDays", object)(partial(_field, None, 0))
builtin("getHours", object)(partial(_field, lambda clock: clock.tm_hour, 1))
builtin("getMinutes", object)(partial(_field, lambda clock: clock.tm_min, 2))
builtin("getSeconds", object)(partial(_field, lambda clock: clock.tm_sec, 3))


@builtin("splitTime", object)
def _split_time(evaluation: Evaluation, value: Value) -> Value:
    if isinstance(value, RelTime):
        return _split_rel_time(value.seconds)
    if not isinstance(value, (int, float, AbsTime)):
        return mismatch(value)
    moment = _moment(value)
    fields: dict[str, Attribute] = dict(zip(_CALENDAR_FIELDS, wall_clock(moment), strict=False))
    return ClassAd({"Type": "AbsoluteTime", **fields, "Offset": moment.offset})


def _split_rel_time(seconds: float) -> ClassAd:
    parts: list[float] = [*split_duration(int(seconds))]
    parts[-1] += abs(math.modf(seconds)[0])
    if seconds < 0:
        parts[next(index for index, part in enumerate(parts) if part)] *= -1
    return ClassAd({"Type": "RelativeTime", **dict(zip(_DURATION_FIELDS, parts, strict=True))})


@builtin("formatTime", object, str, optional=2)
def _format_time(evaluation: Evaluation, value: Value | None = None, layout: str = "%c") -> Value:
    if isinstance(value, RelTime) or len(layout) > _LONGEST_FORMATTED or _WIDE_FIELD.search(layout):
        return ERROR
    if isinstance(value, ClassAd):
        fields = [select(value, name.lower(), value, NO_AD, evaluation) for name in _CALENDAR_FIELDS]
        clock = time.gmtime(calendar.timegm(tuple(map(as_integer, fields))))
    else:
        clock = wall_clock(_moment(evaluation.clock() if value is None else value))
    # The tuple is rebuilt from the first eight fields, so that %Z names the local zone and not GMT.
    text = time.strftime(layout, (*clock[:8], 0))
    evaluation.spend_characters(len(text))
    return text


@builtin("interval", object)
def _interval(evaluation: Evaluation, value: Value) -> Value:
    total = as_integer(value)
    days, hours, minutes, seconds = split_duration(total)
    text = f"{days}+{hours:02}:{minutes:02}:{seconds:02}".lstrip("0+:") or "0"
    return "-" + text if total < 0 else text
