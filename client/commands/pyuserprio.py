"""pyuserprio: submitters' priorities and usage, and groups' quotas."""

from __future__ import annotations

import math
import time

from pybatchd.commands.views.priority_table import priority_table
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ClassAd, holds
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.accounting import AccountEdit, EditAccount, QueryPriorities
from pybatchd.hosts.pool_ads import check_among
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import Arguments, Command, Flag, Given, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.fields import parse_argument
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, OUTPUT_NAMES, chosen_output
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    name="pyuserprio",
    usage="[options] [USER...]",
    summary="Show or change fair-share priorities. A lower priority gets more of the pool.",
    example="pyuserprio -all\npyuserprio -setfactor ann@lab 500",
    flags=[
        Flag("all", "show every column", excludes=OUTPUT_NAMES),
        Flag("allusers", "also show those who used nothing in the last day"),
        Flag("most", "show the most useful columns, which is the default", excludes=("all", *OUTPUT_NAMES)),
        Flag("priority", "show the priority columns", excludes=OUTPUT_NAMES),
        Flag("usage", "show the usage columns", excludes=OUTPUT_NAMES),
        Flag("quotas", "show the groups' quotas", excludes=OUTPUT_NAMES),
        Flag("flat", "do not put users under their groups", excludes=("hierarchical", *OUTPUT_NAMES)),
        Flag("hierarchical", "put users under their groups, which is the default", excludes=OUTPUT_NAMES),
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
# For each flag, its edit and the message that confirms it.
_EDITS = {
    "setfactor": (AccountEdit.SET_FACTOR, "The priority factor of {name} was set to {value:f}"),
    "setprio": (AccountEdit.SET_PRIORITY, "The priority of {name} was set to {value:f}"),
    "resetusage": (AccountEdit.RESET_USAGE, "The accumulated usage of {name} was reset"),
    "resetall": (AccountEdit.RESET_ALL_USAGE, "The accumulated usage was reset for all users"),
    "delete": (AccountEdit.DELETE, "The accountant record named {name} was deleted"),
}


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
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
        known = [ad.string("Name") for ad in negotiator.ask(QueryPriorities()).accounts]
        if len(full_names := [each for each in known if each.startswith(f"{name}@")]) == 1:
            name = full_names[0]
        negotiator.ask(EditAccount(edit, name, value))
    if name and name not in known:
        warn(Notice(f"{name} has no record of jobs yet.", "`pyuserprio -allusers` lists the names in use."))
    print(done.format(name=name, value=value))


def _show(arguments: Arguments) -> None:
    output = chosen_output(arguments, of_jobs=False)
    constraints = [parse_argument(text, "the constraint") for text in arguments.values("constraint")]
    with connect(home_from(arguments), "negotiator") as negotiator:
        answer = negotiator.ask(QueryPriorities())
    for warning in answer.warnings:
        warn(Notice(warning))
    accounts = sorted(answer.accounts, key=lambda ad: ad.number("Priority"))
    for constraint in constraints:
        check_among(accounts, constraint.text)
    for name in arguments.words:
        if not any(_is_named(ad, [name]) for ad in accounts):
            raise UserError(f"there is no record of {name}.", "`pyuserprio -allusers` lists the names.")
    has_groups = sum(ad.boolean("IsAccountingGroup") for ad in accounts) > 1
    accounts = [
        ad for ad in accounts if _is_named(ad, arguments.words) and all(holds(c, ad) for c in constraints)
    ]
    if output:
        output.write(accounts)
        return
    shows_all = arguments.has("allusers") or arguments.words or constraints
    users = [ad for ad in accounts if not ad["IsAccountingGroup"] and (shows_all or _is_active(ad))]
    groups = [ad for ad in accounts if ad["IsAccountingGroup"] and (has_groups or arguments.has("quotas"))]
    for line in priority_table(arguments, users, sorted(groups, key=lambda ad: ad.string("Name").lower())):
        print(line.rstrip())


def _is_named(ad: ClassAd, names: list[str]) -> bool:
    return not names or ad["Name"] in names or ad.string("Name").partition("@")[0] in names


def _is_active(ad: ClassAd) -> bool:
    return bool(ad["IdleJobs"]) or time.time() - ad.number("LastUsageTime") < _DAY_S
