"""Starts, stops and shows a pool."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform import host
from pybatchd.common.pool.control.host_guard import refuse_if_alive_elsewhere
from pybatchd.common.pool.control.processes import live_daemons, prepare_home
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.home import Home, NoPoolError, find_home
from pybatchd.hosts import pool_control
from pybatchd.hosts.daemon_rows import daemon_rows
from pybatchd.terminal.cli import Arguments, Command, Flag, warn

COMMAND = Command(
    "pymaster",
    "start | stop [--peaceful | --fast] | restart [--all] | status [--all] [--json]",
    "Run the pool whose folder PYBATCHD_HOME names. By default that is your own, pybatchd in your\n"
    "data folder, or the system pool if there is one and yours is not running.\n\n"
    "  start    start the daemons, and return once a job can be submitted\n"
    "  stop     evict and requeue running jobs, and return once no process is left\n"
    "  restart  replace the daemons while jobs keep running\n"
    "  status   list the daemons, their restarts and the reports of their failures\n\n"
    "These have their own --help:\n\n"
    "  backup, restore              copy the pool to a file while it runs, and bring it back\n"
    "  install, uninstall           run the pool as a service\n"
    "  invite, join, hosts, revoke  add other hosts, list them and cut them off\n"
    "  rejoin, forget               follow a central host that has moved; drop a dead host\n"
    "  logs                         print the end of a host's logs\n"
    "  pause, resume                keep jobs off this machine for a while\n"
    "  doctor                       look for what is wrong, and say what to do\n"
    "  aliases                      write the condor_* names into a folder\n"
    "  completion                   print a shell's completion script",
    "pymaster start && pysubmit job.sub && pyq",
    [
        Flag("peaceful", "stop: let running jobs finish first"),
        Flag("graceful", "stop: give jobs SHUTDOWN_GRACEFUL_TIMEOUT seconds to exit (the default)"),
        Flag("fast", "stop: kill running jobs at once"),
        Flag("json", "status: print an array with an object for each live daemon"),
        Flag("all", "status, restart: on the central host, for every host of the pool"),
    ],
)
# The module in `master/` whose VERBS has each verb with flags of its own. Only the one in use is imported.
_MODULES = {
    **dict.fromkeys(("invite", "join", "rejoin", "hosts", "revoke", "forget"), "members"),
    **dict.fromkeys(("backup", "restore"), "backup"),
    **dict.fromkeys(
        ("install", "uninstall"), "windows_service" if host.opsys() == "WINDOWS" else "systemd_service"
    ),
    **dict.fromkeys(("pause", "resume"), "pause"),
    **{verb: verb for verb in ("aliases", "completion", "logs")},
    "doctor": "doctor.run_checks",
}
_FLAGS_OF = {
    "start": (),
    "stop": ("peaceful", "graceful", "fast"),
    "restart": ("all",),
    "status": ("json", "all"),
}


def stop(home: Home, mode: StopMode) -> None:
    if home.is_system:
        prepare_home(home)
    was_running = bool(live_daemons(home))
    if was_running and mode is StopMode.PEACEFUL:
        print("Waiting for running jobs to finish. `pymaster stop` evicts them.", flush=True)
    # With no daemon alive, a killed starter's jobs may still be.
    if home.run_folder.is_dir() and not home.other_host():
        pool_control.stop_pool(home, mode)
    print(f"Stopped the pool in {home.path}." if was_running else f"No pool is running in {home.path}.")


def status(home: Home, *, as_json: bool) -> None:
    rows = daemon_rows(home)
    if as_json:
        print(json.dumps([row._asdict() for row in rows if row.pid], indent=2))
    if not any(row.pid for row in rows):
        raise NoPoolError(home)
    if not as_json:
        width = max(len(row.owner or "OWNER") for row in rows) if home.is_system else 0
        whose = f"{'OWNER':<{width}}  " if width else ""
        print(
            f"Pool in {home.path}\n\n{'DAEMON':<10} {'PID':>8}  {'STATE':<8}  RESTARTS  {whose}LATEST REPORT"
        )
        for name, pid, state, restarts, report, owner in rows:
            whose = f"{owner or '-':<{width}}  " if width else ""
            print(f"{name:<10} {pid or '-':>8}  {state:<8}  {restarts:>8}  {whose}{report or '-'}")
    if rows[0].pid is None:
        warn(Notice("the master is not running, so nothing is supervised.", "Run `pymaster start`."))


def _act(arguments: Arguments) -> int:
    verb = " ".join(arguments.words).lower()
    if verb not in _FLAGS_OF:
        problem = f'"{verb}" is not an action.' if verb else "name an action."
        raise UserError(problem, "`pymaster --help` lists the actions.")
    flags = sorted({given.name for given in arguments.flags})
    if foreign := [flag for flag in flags if flag not in _FLAGS_OF[verb]]:
        raise UserError(f"--{foreign[0]} does not go with {verb}.", "See `pymaster --help`.")
    if verb == "stop" and len(flags) > 1:
        raise UserError(f"--{flags[0]} and --{flags[1]} contradict each other.", "Give one of them.")
    home = find_home()
    refuse_if_alive_elsewhere(home)
    if "all" in flags:
        from pybatchd.commands.master import all_hosts

        return (
            all_hosts.restart(home) if verb == "restart" else all_hosts.status(home, as_json="json" in flags)
        )
    if verb == "stop":
        stop(home, StopMode[flags[0].upper()] if flags else StopMode.GRACEFUL)
    elif verb == "status":
        status(home, as_json=bool(flags))
    elif verb == "start":
        pool_control.start_pool(pool_control.home_to_start())
    else:
        pool_control.restart_pool(home)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    verb = words[0].lower() if words else ""
    if verb not in _MODULES:
        return COMMAND.run(_act, words)
    module = import_module(f"pybatchd.commands.master.{_MODULES[verb]}")
    verbs: dict[str, tuple[Command, Callable[[Arguments], int]]] = module.VERBS
    command, action = verbs[verb]
    return command.run(action, words[1:])
