"""Starts the recording beside each of the two pools."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from support.pool import Pool

from .recording import RESULT

TESTS = Path(__file__).parents[1]
LIMIT_S = 420

# Both pools get these. The policies touch only the jobs that ask for them.
SETTINGS = {
    "NUM_CPUS": "24",
    "MEMORY": "24000",
    "POLLING_INTERVAL": "1",
    "PERIODIC_EXPR_INTERVAL": "1",
    "SYSTEM_PERIODIC_HOLD": "JobStatus == 1 && AskSystemHold =?= true",
    "SYSTEM_PERIODIC_HOLD_REASON": '"the site says no"',
    "SYSTEM_PERIODIC_HOLD_SUBCODE": "77",
    "SYSTEM_PERIODIC_REMOVE": "JobStatus == 5 && AskSystemRemove =?= true",
    "WANT_SUSPEND": "TARGET.AskPause =?= true",
    "SUSPEND": "time() - JobStart >= 3 && EnteredCurrentActivity - JobStart < 3",
    "CONTINUE": "TARGET.AskPause =?= true && time() - EnteredCurrentActivity >= 3",
    "PREEMPT": "TARGET.AskPreempt =?= true && time() - JobStart >= 5",
    "WANT_HOLD": "TARGET.AskPreempt =?= true",
    "WANT_HOLD_REASON": '"the machine says no"',
    "WANT_HOLD_SUBCODE": "88",
}
HTCONDOR_TIMERS = {
    "NEGOTIATOR_INTERVAL": "1",
    "NEGOTIATOR_MIN_INTERVAL": "1",
    "NEGOTIATOR_CYCLE_DELAY": "1",
    "SCHEDD_INTERVAL": "2",
    "SCHEDD_MIN_INTERVAL": "1",
    "UPDATE_INTERVAL": "2",
    "PERIODIC_EXPR_TIMESLICE": "0.5",
    "DAGMAN_QUEUE_UPDATE_INTERVAL": "1",
    "DAGMAN_USER_LOG_SCAN_INTERVAL": "1",
}


def htcondor_wrapper():
    """The command that runs its arguments beside a fresh HTCondor pool, or None."""
    if command := os.environ.get("HTCONDOR_POOL_COMMAND"):
        return shlex.split(command)
    script = TESTS.parents[1] / "shared/peers/with-htcondor.sh"
    installation = Path.home() / ".cache/htcondor"
    if script.exists() and (installation / "installed").exists():
        return ["env", f"C={installation}", str(script), "--tuned"]
    return None


def record_htcondor(wrapper, folder, names=()):
    settings = {f"_CONDOR_{name}": value for name, value in (SETTINGS | HTCONDOR_TIMERS).items()}
    folder.mkdir()
    return _record(wrapper, "condor_", folder, names, os.environ | settings)


def record_pybatchd(folder, names=()):
    pool = Pool(folder)
    try:
        pool.start("\n".join(f"{name} = {value}" for name, value in SETTINGS.items()))
        return _record([], "py", pool.work, names, pool.environment)
    finally:
        assert pool.close() == []


def _record(wrapper, prefix, folder, names, environment):
    recorder = [sys.executable, "-m", f"{TESTS.name}.htcondor.recording", prefix, folder, *names]
    search_path = os.pathsep.join(map(str, [TESTS, TESTS.parent]))
    subprocess.run(
        ["timeout", "--kill-after=10", str(LIMIT_S), *wrapper, "env", f"PYTHONPATH={search_path}", *recorder],
        cwd=folder,
        env=environment | {"SCENARIO_COLOUR": "dark red", "SCENARIO_SHAPE": "round"},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    return json.loads((folder / RESULT).read_text("utf-8"))
