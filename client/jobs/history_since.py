"""`pyhistory -since`: the jobs that ended after a time, a job, or the last job that fits an expression."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.terminal.fields import is_attribute_name, known_attributes, parse_argument

# The attributes that `ended_after` and `until` read.
SINCE_NAMES = ["ClusterId", "ProcId", "CompletionDate", "EnteredCurrentStatus", "LeaveJobInQueue"]
TIME_FORMS = "Give a time such as yesterday, 2h, 09:30, 2026-03-01 or '2026-03-01 09:30'"

# No cluster id is this large, so such a number is a Unix time.
_LEAST_UNIX_TIME = 10**9
# A removed job reaches history only once its processes are gone, so history is in order only roughly.
_DISORDER_S = 3600
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_BACK = {"today": 0, "midnight": 0, "yesterday": 1}


def parse_time(text: str, now: datetime) -> float | None:
    """Return the Unix time of a weekday, a date, a time of day or a duration ago, or else None.

    A small number gives None, since it is a cluster id.
    """
    words = text.strip().lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?", words):
        return float(words) if float(words) >= _LEAST_UNIX_TIME else None
    if words in _DAYS_BACK or words in _WEEKDAYS:
        days = _DAYS_BACK[words] if words in _DAYS_BACK else (now.weekday() - _WEEKDAYS.index(words)) % 7
        return (midnight - timedelta(days)).timestamp()
    try:
        if re.fullmatch(r"\d\d?:\d\d", words):
            moment = datetime.combine(now, datetime.strptime(words, "%H:%M").time())
            return (moment - timedelta(int(moment > now))).timestamp()
        if re.match(r"\d{4}-\d\d-\d\d", words):
            return datetime.fromisoformat(words.upper()).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    # 09:30:00 could be a time of day as well as a duration.
    ago_s = None if ":" in words else parse_duration(words.removesuffix("ago").strip())
    return None if ago_s is None else now.timestamp() - ago_s


def require_time(text: str, name: str) -> float:
    if (moment := parse_time(text, datetime.now())) is None:
        raise UserError(f'{name} cannot read "{text[:80]}".', f"{TIME_FORMS}.")
    return moment


def ended_after(moment: float, ads: Iterator[ClassAd]) -> Iterator[ClassAd]:
    """Yield the jobs that ended after `moment`. `ads` must be history, the newest first."""
    for ad in ads:
        if (ad.number("CompletionDate") or ad.number("EnteredCurrentStatus")) > moment:
            yield ad
        elif ad.number("EnteredCurrentStatus") < moment - _DISORDER_S and not ad.get("LeaveJobInQueue"):
            return


def stop_condition(client: ScheddClient, text: str) -> Expr:
    """Return the condition of the job to stop at, for a value of -since that is not a time."""
    if selector := parse_job_selector(text):
        _check_has_ended(client, text, selector[0])
        terms = zip(("ClusterId", "ProcId"), selector, strict=True)
        return Expr(" && ".join(f"{name} == {number}" for name, number in terms if number is not None))
    refusal = UserError(
        f'-since cannot read "{text[:80]}".',
        f"{TIME_FORMS}, a job id, or a condition such as 'ExitCode != 0'.",
    )
    try:
        condition = parse_argument(text, "-since")
    except UserError:
        raise refusal from None
    if not condition.references or (is_attribute_name(text) and not _is_job_attribute(client, text)):
        raise refusal
    client.check(condition.text, history=True, what="-since")
    return condition


def until(client: ScheddClient, stop: Expr, ads: Iterator[ClassAd]) -> Iterator[ClassAd]:
    """Yield `ads` until history reaches a job that satisfies `stop`.

    That job need not be among `ads`, so the whole history is read in step with them.
    """
    # `ads` is started first, so that the later query sees every job that `ads` has.
    wanted = next(ads, None)
    for ad in client.ads(Selection(), ["ClusterId", "ProcId", *stop.references], history=True):
        if wanted is None or holds(stop, ad):
            return
        if id_of(ad) == id_of(wanted):
            yield wanted
            wanted = next(ads, None)


def _is_job_attribute(client: ScheddClient, name: str) -> bool:
    if name.lower() in map(str.lower, known_attributes("job")):
        return True
    return any(client.ads(Selection(constraint=f"{name} =!= undefined"), [name], history=True, limit=1))


def _check_has_ended(client: ScheddClient, job: str, cluster: int) -> None:
    """Refuse a job that is not in history, unless it is old enough to have been trimmed from it."""
    if any(client.ads(Selection([job]), ["ClusterId"], history=True, limit=1)):
        return
    oldest = next(client.ads(Selection(), ["ClusterId"], history=True, forwards=True, limit=1), None)
    if oldest is not None and cluster > oldest.integer("ClusterId"):
        raise UserError(
            f"-since names job {job}, which is not in history.", f"{TIME_FORMS}, or a job that has ended."
        )
