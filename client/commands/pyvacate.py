"""pyvacate: evict the jobs of machines or slots, or certain jobs."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.commands.job_actions import JobAction, act_on_jobs
from pybatchd.common.errors import UserError
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.hosts.startd_orders import all_hosts, host_of, order_startd
from pybatchd.jobs.selection import read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    "pyvacate",
    "[options] [MACHINE | SLOT]...  or  [options] [CLUSTER | CLUSTER.PROC]...",
    "Evict running jobs, which return to the queue. With nothing named, evict all of this machine's.\n"
    "Jobs of a machine or slot first get their retirement time. Jobs named by id do not.",
    "pyvacate slot1@myhost\npyvacate -fast 12.0",
    [
        Flag("fast", "kill the jobs at once"),
        Flag("graceful", "send the soft signal first (the default)"),
        Flag("all", "every machine, or with -jobs every job"),
        Flag("name", "a machine or slot, or with job ids or -jobs their schedd", "NAME"),
        Flag("constraint", "only slots, or jobs, for which the expression is true", "EXPR"),
        Flag("jobs", "select jobs, as pyrm does: by id, owner, -constraint or -all"),
        POOL_FLAG,
    ],
)
_NOT_RUNNING = "not running to be vacated"
VACATE = JobAction("vacate", "vacate", "vacated", "already being vacated", _NOT_RUNNING)
VACATE_FAST = JobAction("vacate_fast", "fast-vacate", "fast-vacated", "already being vacated", _NOT_RUNNING)


def _vacate(arguments: Arguments) -> int:
    fast = arguments.has("fast")
    ids = [word for word in arguments.words if parse_job_selector(word)]
    if not (ids or arguments.has("jobs")):
        return _vacate_slots(arguments, fast)
    if len(ids) < len(arguments.words) and not arguments.has("jobs"):
        raise UserError(
            "both jobs and machines were named.", "Name one kind. For an owner's jobs, add -jobs."
        )
    return act_on_jobs(COMMAND, VACATE_FAST if fast else VACATE, arguments)


def _vacate_slots(arguments: Arguments, fast: bool) -> int:
    names = [] if arguments.has("all") else [*arguments.words, *arguments.values("name")]
    constraint = read_selection(arguments, ()).constraint
    home = home_from(arguments)
    by_host: dict[str, list[str]] = {host: [] for host in all_hosts(home)} if arguments.has("all") else {}
    for host, name in (host_of(home, name) for name in names):
        by_host.setdefault(host, []).append(name)
    for host, names_there in (by_host or {"": []}).items():
        order_startd(home, host, "VacateSlots", names=names_there, constraint=constraint, fast=fast)
    for name in names or [""]:
        command = ("Vacate-Claim" if "@" in name else "Vacate-All-Claims") + ("-Fast" if fast else "")
        print(f'Sent "{command}" command to {f"startd {name}" if name else "local startd"}')
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_vacate, argv)
