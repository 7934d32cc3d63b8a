"""`pyoverflow list` and `remove`."""

from __future__ import annotations

import json
import shlex
import time

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.account import account_name, is_superuser
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.overflow.pool_view import read_jobs
from pybatchd.overflow.records import IS_BORROWING, Worker, read_borrowing
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import Arguments, warn
from pybatchd.terminal.display import aligned, printable, show_duration, show_time

_REMOVAL_WAIT_S = 90
_REMOVAL_PAUSE_S = 0.2


def show(arguments: Arguments) -> int:
    jobs = list(filter(_is_readable, _borrowings(find_home(), arguments.words)))
    if arguments.has("json"):
        print(json.dumps([as_data(job) for job in jobs], indent=2))
    elif not jobs:
        print("Nothing is borrowed. `pyoverflow add --help` says how to begin.")
    else:
        print("\n\n".join("\n".join(map(printable, _describe(job))) for job in jobs))
    return 0


def remove(arguments: Arguments) -> int:
    if arguments.has("all") == bool(arguments.words):
        raise UserError("give a borrowing's id, or --all.", "`pyoverflow list` shows the ids.")
    home = find_home()
    jobs = _borrowings(home, arguments.words)
    if arguments.has("all") and home.is_system and not is_superuser():
        jobs = [job for job in jobs if job.string("Owner") == account_name()]
    ids = [str(job.integer("ClusterId")) for job in jobs]
    if not ids:
        print("Nothing is borrowed.")
        return 0
    with connect(home, "schedd") as schedd:
        schedd.ask(ActOnJobs(Action.REMOVE, Selection(ids), "via pyoverflow remove"))
    deadline = time.monotonic() + _REMOVAL_WAIT_S
    while left := [job for job in _borrowings(home, []) if str(job.integer("ClusterId")) in ids]:
        if time.monotonic() > deadline:
            problem = f"Slurm has yet to end the workers of borrowing {left[0].integer('ClusterId')}."
            raise UserError(problem, "The removal goes on, and `pyoverflow list` shows its progress.")
        time.sleep(_REMOVAL_PAUSE_S)
    print(*(f"Removed borrowing {each} and its workers." for each in ids), sep="\n")
    return 0


def _borrowings(home: Home, ids: list[str]) -> list[ClassAd]:
    """Return the allocators' jobs that have these ids, or all of them if `ids` is empty."""
    with connect(home, "schedd") as schedd:
        jobs = read_jobs(schedd, Selection(constraint=IS_BORROWING), [])
    by_id = {str(job.integer("ClusterId")): job for job in jobs}
    for each in ids:
        if each not in by_id:
            raise UserError(
                f'no borrowing has the id "{printable(each)}".', "`pyoverflow list` shows the ids."
            )
    return [by_id[each] for each in dict.fromkeys(ids or by_id)]


def _is_readable(job: ClassAd) -> bool:
    try:
        read_borrowing(job)
    except UserError as error:
        warn(Notice(f"job {job.integer('ClusterId')}: {printable(error.problem)}"))
        return False
    return True


def _reason(job: ClassAd, recorded: str) -> str:
    if job.integer("JobStatus") == JobStatus.HELD:
        return f"it is held until `pyrelease {job.integer('ClusterId')}`: {job.string('HoldReason')}"
    return "its allocator is waiting to start" if job.integer("JobStatus") == JobStatus.IDLE else recorded


def as_data(job: ClassAd) -> dict[str, object]:
    spec, state = read_borrowing(job)
    fields = ("name", "stage", "since", "slurm_id", "node", "detail")
    return {
        "id": job.integer("ClusterId"),
        "owner": job.string("Owner"),
        "time_limit_s": spec.time_limit_s,
        "max_workers": spec.max_workers,
        "users": spec.users or ["*"],
        "sbatch_options": spec.sbatch_options,
        "workers": [{name: getattr(each, name) for name in fields} for each in state.workers],
        "submitted": state.submitted,
        "reason": _reason(job, state.reason),
        "error": state.error,
    }


def _describe(job: ClassAd) -> list[str]:
    (spec, state), now = read_borrowing(job), time.time()
    lines = [
        f"Borrowing {job.integer('ClusterId')} of {job.string('Owner')}: {len(state.workers)} of at most"
        f" {spec.max_workers} workers, {spec.time_limit_s // 60} min each,"
        f" for {', '.join(spec.users) or 'everybody'}",
        f"  {shlex.join([*spec.via, 'sbatch', *spec.sbatch_options])}",
    ]
    rows = [_row(worker, now) for worker in state.workers]
    if rows:
        header = ["WORKER", "STATE", "FOR", "SLURM_JOB", "NODE", "IN_SLURM"]
        lines += [f"  {line}" for line in aligned([header, *rows])]
    lines.append(f"  No {'further ' * bool(rows)}worker is submitted: {_reason(job, state.reason)}.")
    if now < state.paused_until:
        lines.append(f"  The next try is not before {show_time(state.paused_until)}.")
    if nodes := [node for node, until in state.bad_nodes.items() if now < until]:
        lines.append(f"  Nodes avoided after a failure: {', '.join(nodes)}")
    if state.error:
        lines.append(f"  Last error, {show_time(state.error_at)}: {state.error}")
    return lines


def _row(worker: Worker, now: float) -> list[str]:
    age = show_duration(now - worker.since).strip()
    cells = (worker.name, worker.stage, age, worker.slurm_id, worker.node, worker.detail)
    return [cell or "-" for cell in cells]
