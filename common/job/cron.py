"""A job's crontab fields, and the next time that they name."""

from __future__ import annotations

import re
from datetime import datetime, time, timedelta

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd

CRON_RANGES = {
    "CronMinute": (0, 59),
    "CronHour": (0, 23),
    "CronDayOfMonth": (1, 31),
    "CronMonth": (1, 12),
    "CronDayOfWeek": (0, 7),
}
_PART = re.compile(r"(?:\*|([0-9]{1,2})(?:-([0-9]{1,2}))?)(?:/0*([1-9][0-9]?))?")
# The 29th of February can be eight years away.
_DAYS_AHEAD = 8 * 366


def cron_values(attribute: str, text: str) -> set[int]:
    """Return the numbers that one crontab field matches. Raises UserError if the field is malformed."""
    least, most = CRON_RANGES[attribute]
    values: set[int] = set()
    for part in text.split(","):
        found = _PART.fullmatch(part.strip())
        first, last = (int(found[1] or least), int(found[2] or found[1] or most)) if found else (0, -1)
        if not found or not least <= first <= last <= most:
            raise UserError(
                f'"{part.strip()}" is not a value or a range from {least} to {most}.',
                "Write numbers, ranges and steps as in a crontab: *, 5, 1-5, */2 or 1,3.",
            )
        values.update(range(first, last + 1, int(found[3] or 1)))
    return values


def has_cron(job: ClassAd) -> bool:
    return any(name in job for name in CRON_RANGES)


def next_cron_time(job: ClassAd, after: float) -> int:
    """Return the first whole minute of local time after `after` that matches, or raise UserError."""
    texts = [str(job.evaluate(name)) if name in job else "*" for name in CRON_RANGES]
    minutes, hours, days, months, weekdays = map(cron_values, CRON_RANGES, texts)
    # As in cron, a day need fit only one of the two day fields if both are given.
    day_rule = any if texts[2] != "*" and texts[4] != "*" else all
    today = datetime.fromtimestamp(after).date()
    for day in (today + timedelta(ahead) for ahead in range(_DAYS_AHEAD)):
        fits_weekday = not weekdays.isdisjoint((day.isoweekday(), day.isoweekday() % 7))
        if day.month in months and day_rule((day.day in days, fits_weekday)):
            for hour in sorted(hours):
                for minute in sorted(minutes):
                    if (start := datetime.combine(day, time(hour, minute)).timestamp()) > after:
                        return int(start)
    raise UserError("The cron settings name a day that never comes.", "Check the month and its day.")
