"""pyuserprio: submitters' priorities and usage, and groups' quotas."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pybatchd.common.classad import ClassAd, holds
from pybatchd.common.errors import Notice, UserError
from pybatchd.common.home import Home
from pybatchd.common.wire.client import connect
from pybatchd.terminal.ad_output import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.cli import Arguments, Command, Flag, Given, warn
from pybatchd.terminal.display import printable, show_date, show_duration
from pybatchd.terminal.fields import parse_argument
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    name="pyuserprio",
    usage="[options] [USER...]",
    summary="Show or change fair-share priorities. A lower priority gets more of the pool.",
    example="pyuserprio -all\npyuserprio -setfactor ann@lab 500",
    flags=[
        Flag("all", "show every column"),
        Flag("allusers", "also show those who used nothing in the last day"),
        Flag("most", "show the most useful columns, which is the default"),
        Flag("priority", "show the priority columns"),
        Flag("usage", "show the usage columns"),
        Flag("quotas", "show the groups' quotas"),
        Flag("flat", "do not put users under their groups"),
        Flag("hierarchical", "put users under their groups, which is the default"),
        Flag("constraint", "only accounts for which this is true", "EXPR"),
        Flag("setfactor", "set a priority factor", "USER VALUE"),
        Flag("setprio", "set a real priority", "USER VALUE"),
        Flag("resetusage", "set a user's total usage to zero", "USER"),
        Flag("resetall", "set everyone's total usage to zero"),
        Flag("delete", "forget a user's usage, priority and factor", "USER"),
        *OUTPUT_FLAGS,
        POOL_FLAG,
    ],
)

_DAY_S = 86400
# By flag: the edit, and what to say when it is done.
_EDITS = {
    "setfactor": ("set_factor", "The priority factor of {name} was set to {value:f}"),
    "setprio": ("set_priority", "The priority of {name} was set to {value:f}"),
    "resetusage": ("reset_usage", "The accumulated usage of {name} was reset"),
    "resetall": ("reset_all_usage", "The accumulated usage was reset for all users"),
    "delete": ("delete", "The accountant record named {name} was deleted"),
}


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
    # Without the seconds.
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


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)


def _act(arguments: Arguments) -> int:
    edits = [given for given in arguments.flags if given.name in _EDITS]
    if not edits:
        _show(arguments)
    elif sum(given.name != "pool" for given in arguments.flags) > 1 or arguments.words:
        raise UserError(f"-{edits[0].name} goes with nothing else.", "Make one change at a time.")
    else:
        _edit(home_from(arguments), edits[0])
    return 0


def _edit(home: Home, given: Given) -> None:
    name, text = (*given.values, "0")[:2] if given.values else ("", "0")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f'-{given.name} needs a number, not "{printable(text)}".')
    edit, done = _EDITS[given.name]
    with connect(home, "negotiator") as negotiator:
        negotiator.ask("EditAccount", edit=edit, name=name, value=value)
    print(done.format(name=name, value=value))


def _show(arguments: Arguments) -> None:
    output = chosen_output(arguments, of_jobs=False)
    constraints = [parse_argument(text, "the constraint") for text in arguments.values("constraint")]
    with connect(home_from(arguments), "negotiator") as negotiator:
        answer = negotiator.ask("QueryPriorities")
    for warning in answer["warnings"]:
        warn(Notice(warning))
    accounts = sorted(map(ClassAd, answer["accounts"]), key=lambda ad: ad.number("Priority"))
    has_groups = sum(ad.boolean("IsAccountingGroup") for ad in accounts) > 1
    accounts = [
        ad for ad in accounts if _is_named(ad, arguments.words) and all(holds(c, ad) for c in constraints)
    ]
    if output:
        output.write(accounts)
        return
    shows_all = arguments.has("allusers") or arguments.words
    users = [ad for ad in accounts if not ad["IsAccountingGroup"] and (shows_all or _is_active(ad))]
    groups = [ad for ad in accounts if ad["IsAccountingGroup"] and (has_groups or arguments.has("quotas"))]
    for line in _table(arguments, users, sorted(groups, key=lambda ad: ad.string("Name").lower())):
        print(line.rstrip())


def _is_named(ad: ClassAd, names: list[str]) -> bool:
    return not names or ad["Name"] in names or ad.string("Name").partition("@")[0] in names


def _is_active(ad: ClassAd) -> bool:
    return bool(ad["IdleJobs"]) or time.time() - ad.number("LastUsageTime") < _DAY_S


def _table(arguments: Arguments, users: list[ClassAd], groups: list[ClassAd]) -> Iterator[str]:
    flags = {name for name in ("most", "priority", "usage", "quotas") if arguments.has(name)} or {"most"}
    columns = [
        column
        for column in _COLUMNS
        if (arguments.has("all") or flags.intersection(column.shown_by.split()))
        and (groups or not column.is_for_groups)
    ]
    if all(column.is_for_groups for column in columns):
        headings, rows = ("Group", "Name"), [(ad.string("Name"), ad) for ad in groups]
    elif not groups or arguments.has("flat") or flags == {"priority"}:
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
