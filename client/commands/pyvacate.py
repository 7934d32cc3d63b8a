"""pyvacate: evict the jobs of machines or slots, or certain jobs."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from pybatchd.commands.job_actions import JobAction, Result, act_on_jobs
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.protocol.messages.machine import VacateSlots
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.hosts.pool_ads import check_ad_constraint
from pybatchd.hosts.startd_orders import all_hosts, ask_startd, host_of
from pybatchd.jobs.schedd_client import id_of, open_schedd
from pybatchd.jobs.selection import read_selection
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    "pyvacate",
    "[options] [MACHINE | SLOT]...  or  [options] [CLUSTER[-LAST] | CLUSTER.PROC[-LAST]]...",
    "Evict running jobs, which return to the queue. With nothing named, evict all of this machine's.\n"
    "Jobs of a machine or slot first get their retirement time. Jobs named by id do not.\n"
    "Exits with 1 if there was no job to evict.",
    "pyvacate slot1@myhost\npyvacate -fast 12.0\npyvacate -force unplugged-host",
    [
        Flag("fast", "kill the jobs at once", group="speed"),
        Flag(
            "force",
            "run the jobs again at once, though a host that is cut off may still run them",
            group="speed",
        ),
        Flag("graceful", "send the soft signal first (the default)", group="speed"),
        Flag("all", "every machine, or with -jobs every job"),
        Flag("name", "a machine or slot, or with job ids or -jobs their schedd", "NAME"),
        Flag("constraint", "the pool's slots, or the jobs, for which the expression is true", "EXPR"),
        Flag("jobs", "select jobs, as pyrm does: by id, owner, -constraint or -all"),
        POOL_FLAG,
    ],
)
_PLACES = ("RemoteHost", "AllRemoteHosts", "DisconnectedHost")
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
    pending="still running: the machine was told to kill it, but has not confirmed that. See -force",
)
VACATE_FORCE = JobAction(Action.VACATE_FORCE, "force-vacate", "force-vacated", "vacated", _NOT_RUNNING)
# Under this name, as in HTCondor, the command selects jobs and never machines.
JOB_ALIAS = "condor_vacate_job"


def _vacate(arguments: Arguments) -> int:
    fast = arguments.has("fast")
    ids = [word for word in arguments.words if parse_job_spans(word)]
    if not (ids or arguments.has("jobs")):
        return _force_slots(arguments) if arguments.has("force") else _vacate_slots(arguments, fast)
    if len(ids) < len(arguments.words) and not arguments.has("jobs"):
        raise UserError(
            "both jobs and machines were named.", "Name one kind. For an owner's jobs, add -jobs."
        )
    action = VACATE_FORCE if arguments.has("force") else VACATE_FAST if fast else VACATE
    return act_on_jobs(COMMAND, action, arguments)


def _force_slots(arguments: Arguments) -> int:
    """Give up our schedd's runs on the named machines and slots, which need not be reachable."""
    names = [*arguments.words, *arguments.values("name")]
    if not names or arguments.has("all") or arguments.has("constraint"):
        raise UserError(
            "-force needs jobs, machines or slots by name.", "To select jobs otherwise, add -jobs."
        )
    status = 0
    with open_schedd(Target(home_from(arguments))) as client:
        has_run = Selection(constraint="RemoteHost =!= undefined || DisconnectedHost =!= undefined")
        ads = list(client.ads(has_run, ["ClusterId", "ProcId", *_PLACES]))
        for name in dict.fromkeys(names):
            ids = [id_of(ad) for ad in ads if _runs_on(ad, name)]
            request = ActOnJobs(Action.VACATE_FORCE, Selection(ids), f"via {COMMAND.name}")
            if count := client.ask(request).changed if ids else 0:
                print(f"Jobs on {printable(name)} that have been force-vacated: {count}")
            else:
                print(f"No job of {printable(client.schedd_name)} runs on {printable(name)}", file=sys.stderr)
                status = 1
    return status


def _runs_on(job: ClassAd, name: str) -> bool:
    """Whether one of the job's slots has that name, or is part of that slot or machine."""
    wanted_slot, _, wanted_host = name.lower().rpartition("@")
    for place in ",".join(map(job.string, _PLACES)).lower().split(","):
        slot, _, host = place.rpartition("@")
        is_there = host and wanted_host in (host, host.partition(".")[0])
        if is_there and wanted_slot in ("", slot, slot.partition("_")[0]):
            return True
    return False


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
    hosts = all_hosts(home) if is_pool_wide else [""]
    has_evicted = has_failed = False
    for host, name in [("", name) for name in dict.fromkeys(names)] or [(host, "") for host in hosts]:
        try:
            if name:
                host, name = host_of(home, name)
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
