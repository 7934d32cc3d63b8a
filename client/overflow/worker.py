"""The program of a worker's Slurm job: it runs an execute host in a scratch folder until it is not needed.

It reads its WorkerSpec from stdin. Its argument is how many seconds the Slurm job has already run.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, holds, quote
from pybatchd.common.macros import literal
from pybatchd.common.platform import host
from pybatchd.common.pool.control.processes import MASTER, SUPERVISED, clear_leftovers, kill_and_wait
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.home import HOME_VARIABLE, Home
from pybatchd.common.pool.security.guests import user_clause
from pybatchd.common.pool.security.tokens import read_token
from pybatchd.common.protocol.messages.machine import DrainMachine
from pybatchd.hosts import joining, pool_control
from pybatchd.overflow import offer
from pybatchd.overflow.pool_view import read_slots
from pybatchd.overflow.records import AllocationSpec, WorkerSpec, from_text
from pybatchd.overflow.slurm import parse_time
from pybatchd.rpc.connect import Connection, connect

_LOOK_INTERVAL_S = 2.0
_TIMEOUT_S = 5.0
_IS_EMPTY = 'State != "Claimed" && State != "Preempting" && Activity == "Idle"'

# The borrower's --config is read after these, and may change them.
_DEFAULTS = """
use POLICY : Always_Run_Jobs
MAXJOBRETIREMENTTIME = 0
FILESYSTEM_DOMAIN = $(FULL_HOSTNAME)
RESERVED_MEMORY = 0
# The end of one worker would stop all nodes of a parallel job.
START_PARALLEL_UNIVERSE = false
# Jobs stay in the cgroup in which Slurm counts and ends them.
JOB_TRACKING = tree
JOB_INHERITS_STARTER_ENVIRONMENT = true
# scancel may signal a job just before its starter. That is a lost run, and no failure of the job's.
STARTER_FAILURE_DELAY = 1
"""


def _spec_as_config(spec: AllocationSpec, resources: offer.Resources, retires_at: int, slurm_id: str) -> str:
    in_time = offer.finishes_within("MY.OverflowRetiresAt - time()")
    users = literal(user_clause(spec.users, "TARGET"))
    return f"""
NUM_CPUS = {resources.cpus}
MEMORY = {resources.memory_mb}
MACHINE_RESOURCE_GPUs = {", ".join(resources.gpus) or 0}
NUM_SLOTS = 0
OverflowParty = {quote(spec.party)}
OverflowRetiresAt = {retires_at}
SlurmJobId = {quote(slurm_id)}
STARTD_ATTRS = $(STARTD_ATTRS) OverflowParty OverflowRetiresAt SlurmJobId
START = ($(START)) && {users} && {in_time}
SHUTDOWN_GRACEFUL_TIMEOUT = {offer.margin_s(spec.time_limit_s) / 2}
"""


def _time_left_s(spec: AllocationSpec, slurm_id: str, elapsed_s: float) -> float:
    """Return the time left. Slurm may have granted less than was asked for, as with --time-min."""
    left_s = spec.time_limit_s - elapsed_s
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        return min(left_s, int(end) - time.time())
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["squeue", "--noheader", f"--jobs={slurm_id}", "--format=%L"]
        printed = subprocess.check_output(command, encoding="ascii", errors="replace", timeout=_TIMEOUT_S)
        if (told_s := parse_time(printed)) is not None:
            return min(left_s, told_s)
    return left_s


class IdleTimer:
    """Tells when the worker has been without a job for long enough."""

    def __init__(self, home: Home, name: str, idle_timeout_s: float) -> None:
        self._home = home
        self._own_slots = f"Machine == {quote(name)}"
        self._idle_timeout_s = idle_timeout_s
        self._busy_at = time.monotonic()
        self._collector: Connection | None = None

    def may_leave(self) -> bool:
        slots = self._listed_slots()
        if all(holds(Expr(_IS_EMPTY), slot) for slot in slots):
            if time.monotonic() < self._busy_at + self._idle_timeout_s:
                return False
            if any(slot.get("Draining") for slot in slots) or self._close_if_empty():
                return True
        self._busy_at = time.monotonic()
        return False

    def _listed_slots(self) -> list[ClassAd]:
        try:
            self._collector = self._collector or connect(self._home, "collector", _TIMEOUT_S)
            return read_slots(self._collector, self._own_slots, ["State", "Activity", "Draining"])
        except UserError:
            if self._collector:
                self._collector.close()
            self._collector = None
            return []

    def _close_if_empty(self) -> bool:
        """Drain the startd if it has no job. The startd decides, since the collector may be unreachable."""
        try:
            with connect(self._home, "startd", _TIMEOUT_S) as startd:
                startd.ask(DrainMachine(reason="the worker is idle", check=_IS_EMPTY))
        except UserError:
            return False
        return True


class Termination:
    """Notes Slurm's SIGTERM."""

    def __init__(self) -> None:
        self.has_come = False
        signal.signal(signal.SIGTERM, self._note)

    def comes_within(self, seconds: float) -> bool:
        time.sleep(0 if self.has_come else max(seconds, 0))
        return self.has_come

    def _note(self, *_: object) -> None:
        self.has_come = True


def _serve(home: Home, worker_spec: WorkerSpec, retires_at: float, termination: Termination) -> str:
    """Join the pool and run jobs. Return the reason for leaving."""
    name = joining.join_pool(home, read_token(worker_spec.token), None).name
    pool_control.start_pool(home)
    watch = IdleTimer(home, name, worker_spec.terms.idle_timeout_s)
    pause_s = min(_LOOK_INTERVAL_S, worker_spec.terms.idle_timeout_s / 4)
    while not termination.comes_within(min(pause_s, retires_at - time.time())):
        if time.time() >= retires_at:
            return "its time is nearly up"
        if home.pid(MASTER):
            if watch.may_leave():
                return "it is idle"
        elif not termination.comes_within(_TIMEOUT_S):
            raise UserError("the worker's master has ended.")
    return "Slurm is ending its job"


def _stop(home: Home, is_urgent: bool) -> None:
    """Stop the daemons. If it is urgent they are killed, as a fast stop may wait for an unreachable pool."""
    if not is_urgent:
        pool_control.stop_pool(home, StopMode.GRACEFUL)
        return
    for daemon in (MASTER, *SUPERVISED):
        kill_and_wait(home, daemon)
    clear_leftovers(home)


def _work(worker_spec: WorkerSpec, elapsed_s: float) -> None:
    spec, slurm_id, termination = worker_spec.terms, os.environ.get("SLURM_JOB_ID", ""), Termination()
    resources = offer.granted(os.environ, os.cpu_count() or 1, host.detected_memory_mb())
    retires_at = time.time() + _time_left_s(spec, slurm_id, elapsed_s) - offer.margin_s(spec.time_limit_s)
    if retires_at <= time.time():
        raise UserError("the worker's time was up before it could join.", "Give a longer --time-limit.")
    spec_config = _spec_as_config(spec, resources, int(retires_at), slurm_id)
    configs = {"10-defaults": _DEFAULTS, "50-borrower": spec.config, "90-terms": spec_config}
    with tempfile.TemporaryDirectory(prefix="pybatchd-worker-", ignore_cleanup_errors=True) as folder:
        home, os.environ[HOME_VARIABLE] = Home(folder), folder
        home.create()
        for name, text in configs.items():
            (home.config_folder / f"{name}.conf").write_text(text, encoding="utf-8")
        try:
            reason = _serve(home, worker_spec, retires_at, termination)
            print(f"The worker leaves, since {reason}.", flush=True)
        finally:
            _stop(home, is_urgent=termination.has_come)


def main() -> int:
    try:
        _work(from_text(WorkerSpec, sys.stdin.read()), float(sys.argv[1]))
    except (UserError, OSError) as error:
        print(f"The worker cannot run: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
