"""Shows how many core, GPU and memory hours were used."""

from __future__ import annotations

import sys

from pybatchd.common.base.errors import UserError
from pybatchd.jobs.all_schedds import open_all_schedds
from pybatchd.jobs.history_since import require_time
from pybatchd.jobs.schedd_client import open_schedd
from pybatchd.jobs.usage import GROUPINGS, Hours, check_groupings, total_usage
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.spreadsheets import write_csv
from pybatchd.terminal.tables import print_table
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyusage",
    "[options]",
    "Show the core, GPU and memory hours that the jobs of all submit hosts have held, running or ended.\n"
    "Usage is stored by the hour, so the hours in which the period begins and ends count whole.",
    "pyusage -since 2027-01-01 -by user,project\npyusage -since 30d -by day -csv",
    [
        Flag("since", "only from this time on (yesterday, 30d, 2027-01-01)", "TIME"),
        Flag("until", "only before this time", "TIME"),
        Flag("by", f"a row for each of these, by default user: {', '.join(GROUPINGS)}", "NAMES"),
        Flag("csv", "print CSV"),
        *TARGET_FLAGS,
    ],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    arguments.refuse_words("To group by something, write -by user,project.")
    by = list(dict.fromkeys(",".join(arguments.values("by")).lower().replace(",", " ").split())) or ["user"]
    check_groupings(by)
    since, until = (
        None if (text := arguments.value(flag)) is None else require_time(text, f"-{flag}")
        for flag in ("since", "until")
    )
    target, failures = target_from(arguments), list[UserError]()
    clients = [open_schedd(target)] if target.name else open_all_schedds(target, failures)
    totals, headings = total_usage(clients, by, since, until), [*by, *Hours._fields]
    if arguments.has("csv"):
        rows = ([*key, *(f"{each:.6f}" for each in hours)] for key, hours in totals.items())
        write_csv([headings, *rows], sys.stdout)
    else:
        table = [[*(each or "-" for each in key), *map(_shown, hours)] for key, hours in totals.items()]
        if len(table) > 1:
            sums = map(sum, zip(*totals.values(), strict=True))
            table.append(["Total", *[""] * (len(by) - 1), *map(_shown, sums)])
        # The empty last column lets the numbers before it align to the right.
        table = [[*row, ""] for row in ([each.upper() for each in headings], *table)]
        print_table(table, [*[-10] * len(by), *[11] * len(Hours._fields), -1], None)
    return COMMAND.report(failures)


def _shown(hours: float) -> str:
    return f"{hours:.4f}" if 0 < hours < 1 else f"{hours:.2f}"
