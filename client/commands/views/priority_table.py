"""The table of pyuserprio, laid out as condor_userprio lays it out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.terminal.cli import Arguments
from pybatchd.terminal.display import printable, show_date, show_duration


class _Column(NamedTuple):
    # Two lines of heading.
    upper: str
    lower: str
    width: int
    # The flags that show it.
    shown_by: str
    text: Callable[[ClassAd], str]
    is_for_groups: bool = False
    is_summed: bool = False


def _real(name: str, unit: int = 1) -> Callable[[ClassAd], str]:
    def text(ad: ClassAd) -> str:
        value = ad.number(name) / unit
        return f"{value:.2f}" if value < 1e6 else f"{value:g}"

    return text


def _count(name: str) -> Callable[[ClassAd], str]:
    return lambda ad: f"{ad.number(name):.0f}"


def _moment(name: str) -> Callable[[ClassAd], str]:
    return lambda ad: (
        time.strftime("%m/%d/%Y %H:%M", time.localtime(ad.number(name))) if ad[name] else "never"
    )


def _effective_priority(ad: ClassAd) -> str:
    return "" if ad["IsAccountingGroup"] else _real("Priority")(ad)


def _real_priority(ad: ClassAd) -> str:
    return f"{ad.number('Priority') / ad.number('PriorityFactor'):.2f}"


def _time_since_use(ad: ClassAd) -> str:
    if ad["WeightedResourcesUsed"]:
        return "<now>"
    # The slice drops the seconds.
    return show_duration(time.time() - ad.number("LastUsageTime"))[:-3] if ad["LastUsageTime"] else "never"


def _surplus(ad: ClassAd) -> str:
    return ("ByQuota" if ad["SurplusPolicy"] == "byquota" else "no").ljust(7)


_COLUMNS = (
    _Column("Effective", "Quota", 9, "quotas", _real("EffectiveQuota"), is_for_groups=True),
    _Column("Config", "Quota", 9, "most quotas", _real("ConfigQuota"), is_for_groups=True),
    _Column("Use", "Surplus", 7, "most quotas", _surplus, is_for_groups=True),
    _Column("Subtree", "Quota", 9, "quotas", _real("SubtreeQuota"), is_for_groups=True),
    _Column("Effective", "Priority", 12, "most priority", _effective_priority),
    _Column("Real", "Priority", 8, "priority", _real_priority),
    _Column("Priority", "Factor", 9, "most priority", _real("PriorityFactor")),
    _Column("Wghted", "In Use", 6, "most usage", _count("WeightedResourcesUsed"), is_summed=True),
    _Column(
        "Total Usage", "(wghted-hrs)", 12, "most usage", _real("WeightedAccumulatedUsage", 3600), False, True
    ),
    _Column("Usage", "Start Time", 16, "usage", _moment("BeginUsageTime")),
    _Column("Last", "Usage Time", 16, "usage", _moment("LastUsageTime")),
    _Column("Time Since", "Last Usage", 10, "most", _time_since_use),
    _Column("Idle", "Jobs", 10, "most quotas", _count("IdleJobs"), is_for_groups=True),
)


def priority_table(arguments: Arguments, users: list[ClassAd], groups: list[ClassAd]) -> Iterator[str]:
    flags = {name for name in ("most", "priority", "usage", "quotas") if arguments.has(name)} or {"most"}
    columns = [
        column
        for column in _COLUMNS
        if (arguments.has("all") or flags.intersection(column.shown_by.split()))
        and (groups or not column.is_for_groups)
    ]
    if all(column.is_for_groups for column in columns):
        headings, rows = ("Group", "Name"), [(ad.string("Name"), ad) for ad in groups]
    elif not groups or arguments.has("flat") or (flags == {"priority"} and not arguments.has("hierarchical")):
        listed = users if flags == {"priority"} else groups + users
        headings, rows = ("", "User Name"), [(ad.string("Name"), ad) for ad in listed]
    else:
        headings, rows = ("Group", "  User Name"), list(_under_groups(users, groups))
    footer = f"Number of users: {len(users)}"
    width = max([len(footer), *(len(label) for label, _ in rows)])
    sums = ClassAd(
        {
            name: sum(ad.number(name) for ad in users)
            for name in ("WeightedResourcesUsed", "WeightedAccumulatedUsage")
        }
    )

    def line(label: str, text: Callable[[_Column], str]) -> str:
        return " ".join([printable(label).ljust(width), *(text(c).rjust(c.width) for c in columns)])

    rule = line("-" * width, lambda column: "-" * column.width)
    yield f"Last Priority Update: {show_date(time.time())}"
    yield line(headings[0], lambda column: column.upper.center(column.width))
    yield line(headings[1], lambda column: column.lower.center(column.width))
    yield rule
    yield from (line(label, partial(_cell, ad)) for label, ad in rows)
    yield rule
    yield line(footer, lambda column: column.text(sums) if column.is_summed else "")


def _cell(ad: ClassAd, column: _Column) -> str:
    return column.text(ad) if ad["IsAccountingGroup"] or not column.is_for_groups else ""


def _under_groups(users: list[ClassAd], groups: list[ClassAd]) -> Iterator[tuple[str, ClassAd]]:
    listed = {group["Name"] for group in groups}
    for group in groups:
        name = group.string("Name")
        yield name, group
        members = (user for user in users if user["AccountingGroup"] == name)
        yield from (("  " + user.string("Name").removeprefix(f"{name}."), user) for user in members)
    yield from ((user.string("Name"), user) for user in users if user["AccountingGroup"] not in listed)
