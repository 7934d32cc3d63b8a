"""Starting a pool's daemons, and finding them again by name."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from pybatchd.common.control.files import read_json, write_json
from pybatchd.common.home import HOME_VARIABLE, Home
from pybatchd.common.platform.detached import Process, birthmark, start_detached

MASTER = "master"
# The master's charges. The schedd is slowest to start, so it goes first.
SUPERVISED = ("schedd", "collector", "negotiator", "startd", "shadow", "starter")


def output_file(home: Home, daemon: str) -> Path:
    """What the daemon's latest process printed: a traceback, a stack dump, or why it cannot run."""
    return home.log_folder / f"{daemon}.stderr"


def launch(home: Home, daemon: str) -> Process:
    output = output_file(home, daemon)
    with contextlib.suppress(OSError):
        if output.stat().st_size:
            output.replace(f"{output}.1")
    # -P keeps the working folder off the module path.
    command = [sys.executable, "-P", "-m", f"pybatchd.daemons.{daemon}"]
    process = start_detached(command, home.path, {**os.environ, HOME_VARIABLE: str(home.path)}, output)
    with contextlib.suppress(OSError):
        write_json(_launch_record(home, daemon), [process.pid, birthmark(process.pid)])
    return process


def live_pid(home: Home, daemon: str) -> int | None:
    """Also finds a daemon that has yet to take its lock. A daemon must not ask about itself."""
    if locked_by := home.pid(daemon):
        return locked_by
    pid, mark = read_json(_launch_record(home, daemon)) or (0, None)
    return int(pid) if mark and birthmark(pid) == mark else None


def find(home: Home, daemon: str) -> Process | None:
    """A handle on the live daemon, which the caller closes."""
    while pid := live_pid(home, daemon):
        with contextlib.suppress(ProcessLookupError):
            process = Process(pid)
            # The pid may have passed to a stranger before the handle was made.
            if live_pid(home, daemon) == pid:
                return process
            process.close()
    return None


def dagman_names(home: Home) -> list[str]:
    """Of every DAG manager that has left a lock file, live or not, in the order of their clusters."""
    names = [path.stem for path in home.run_folder.glob("dagman-*.lock")]
    return sorted(names, key=lambda name: (len(name), name))


def live_daemons(home: Home) -> dict[str, int]:
    names = [MASTER, *SUPERVISED, *dagman_names(home)]
    return {name: pid for name in names if (pid := live_pid(home, name))}


def kill_and_wait(home: Home, daemon: str, timeout_s: float = 10.0) -> None:
    if process := find(home, daemon):
        with process:
            process.kill()
            process.wait(timeout_s)


def clear_leftovers(home: Home) -> None:
    """End what a starter that was killed has left running. Call it only once no starter is alive."""
    from pybatchd.common.platform.containers import clear_job_containers

    clear_job_containers(home)
    for name in dagman_names(home):
        kill_and_wait(home, name)
        home.lock_file(name).unlink(missing_ok=True)


def _launch_record(home: Home, daemon: str) -> Path:
    return home.run_folder / f"{daemon}.launched"
