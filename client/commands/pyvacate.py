"""pyvacate: evict the jobs of machines or slots, or certain jobs."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from pybatchd.commands.job_actions import JobAction, Result, act_on_jobs
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.protocol.messages.machine import VacateSlots
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.hosts.pool_ads import check_ad_constraint
from pybatchd.hosts.startd_orders import all_hosts, ask_startd, host_of
from pybatchd.jobs.selection import read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    "pyvacate",
    "[options] [MACHINE | SLOT]...  or  [options] [CLUSTER[-LAST] | CLUSTER.PROC[-LAST]]...",
    "Evict running jobs, which return to the queue. With nothing named, evict all of this machine's.\n"
    "Jobs of a machine or slot first get their retirement time. Jobs named by id do not.\n"
    "Exits with 1 if there was no job to evict.",
    "pyvacate slot1@myhost\npyvacate -fast 12.0",
    [
        Flag("fast", "kill the jobs at once", group="speed"),
        Flag("graceful", "send the soft signal first (the default)", group="speed"),
        Flag("all", "every machine, or with -jobs every job"),
        Flag("name", "a machine or slot, or with job ids or -jobs their schedd", "NAME"),
        Flag("constraint", "the pool's slots, or the jobs, for which the expression is true", "EXPR"),
        Flag("jobs", "select jobs, as pyrm does: by id, owner, -constraint or -all"),
        POOL_FLAG,
    ],
)
_NOT_RUNNING = "not running to be vacated"
VACATE = JobAction(
    Action.VACATE,
    "vacate",
    "vacated",
    "already being vacated",
    _NOT_RUNNING,
    pending="told to leave, and still running until it exits or its vacate time ends",
    if_pending=Result.DONE,
)
VACATE_FAST = JobAction(
    Action.VACATE_FAST,
    "fast-vacate",
    "fast-vacated",
    "already being vacated",
    _NOT_RUNNING,
    pending="still running: the machine was told to kill it, but has not confirmed that",
)
# Under this name, as in HTCondor, the command selects jobs and never machines.
JOB_ALIAS = "condor_vacate_job"


def _vacate(arguments: Arguments) -> int:
    fast = arguments.has("fast")
    ids = [word for word in arguments.words if parse_job_spans(word)]
    if not (ids or arguments.has("jobs")):
        return _vacate_slots(arguments, fast)
    if len(ids) < len(arguments.words) and not arguments.has("jobs"):
        raise UserError(
            "both jobs and machines were named.", "Name one kind. For an owner's jobs, add -jobs."
        )
    return act_on_jobs(COMMAND, VACATE_FAST if fast else VACATE, arguments)


def _vacate_slots(arguments: Arguments, fast: bool) -> int:
    names = [*arguments.words, *arguments.values("name")]
    if names and arguments.has("all"):
        raise UserError("-all does not go with machines or slots.", "Give one or the other.")
    constraint = read_selection(arguments, ()).constraint
    home = home_from(arguments)
    if constraint:
        check_ad_constraint(home, "Machine", constraint)
    is_pool_wide = arguments.has("all") or (constraint and not names)
    # Each name gets its own request, so that an unknown name does not stop the others.
    targets = [(host, "") for host in all_hosts(home)] if is_pool_wide else [host_of(home, n) for n in names]
    has_evicted = has_failed = False
    for host, name in dict.fromkeys(targets or [("", "")]):
        try:
            report = ask_startd(home, host, VacateSlots([name] if name else [], constraint, fast))
        except UserError as error:
            print(f"{COMMAND.name}: {error}", file=sys.stderr)
            has_failed = True
            continue
        has_evicted = has_evicted or bool(report)
        for line in report:
            print(printable(line))
        if not report:
            slots = "a matching slot of " if constraint else ""
            print(f"No job runs on {slots}{printable(name or host or 'this machine')}", file=sys.stderr)
    return 0 if has_evicted and not has_failed else 1


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and os.path.basename(sys.argv[0]).startswith(JOB_ALIAS):
        argv = ["-jobs", *sys.argv[1:]]
    return COMMAND.run(_vacate, argv)
