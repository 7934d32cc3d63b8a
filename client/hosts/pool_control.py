"""Starting, reconfiguring and stopping a pool, from outside its master."""

from __future__ import annotations

import os
import time

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform import service_manager
from pybatchd.common.platform.account import SUPERUSER_IN_WORDS, is_superuser
from pybatchd.common.platform.detached import Process
from pybatchd.common.platform.json_files import read_tail
from pybatchd.common.platform.locks import lock_for_life, touch_private
from pybatchd.common.pool.control.config_snapshot import (
    Snapshot,
    read_snapshot,
    remove_snapshot,
    save_snapshot,
)
from pybatchd.common.pool.control.host_guard import claim_folder, refuse_if_alive_elsewhere
from pybatchd.common.pool.control.master_status import (
    last_heartbeat,
    read_master_status,
    remove_master_status,
    reports_of,
)
from pybatchd.common.pool.control.processes import (
    MASTER,
    clear_leftovers,
    find,
    kill_and_wait,
    launch,
    live_daemons,
    live_pid,
    outdated_daemons,
    output_file,
    prepare_home,
    supervised_names,
)
from pybatchd.common.pool.control.stop_requests import (
    StopMode,
    cancel_stop,
    request_stop,
    requested_stop,
    restart_request,
)
from pybatchd.common.pool.home import HOME_VARIABLE, Home, NoPoolError, find_home, personal_home
from pybatchd.common.pool.host_record import record_this_host
from pybatchd.common.pool.security.membership import membership_file
from pybatchd.terminal.cli import warn

_POLL_S = 0.01
_SETTLE_TIMEOUT_S = 120.0
_MASTER_PATIENCE_S = 3.0
_NEW_MASTER_PATIENCE_S = 30.0
_MOST_ATTEMPTS = 3
_CHECK_STATUS = "`pymaster status` shows how the daemons are doing."


class CannotStartError(UserError):
    """A daemon, or the master itself, ends before it is ready."""


def home_to_start() -> Home:
    """Return the pool to start. Beside a system pool, an ordinary user can only mean a personal one."""
    home = find_home() if is_superuser() else personal_home()
    if home.is_system or os.environ.get(HOME_VARIABLE):
        return home
    # Hosts with one home folder may all start at once. Those that lose the default folder get their own.
    home.create()
    record_this_host(home.path)
    return personal_home()


def start_pool(home: Home) -> None:
    prepare_home(home)
    take_turn(home)
    refuse_while_stopping(home)
    if pid := live_pid(home, MASTER):
        print(f"The pool in {home.path} is already running (master pid {pid}).")
        return
    snapshot = accept_config(home)
    if is_superuser() and not (home.is_system or home.service_mark.exists()):
        problem = f"this pool runs {SUPERUSER_IN_WORDS}'s jobs, as {SUPERUSER_IN_WORDS}."
        warn(Notice(problem, "Start it as an ordinary user if you can."))
    start_master(home, snapshot)
    print(f"Started the pool in {home.path}.")


def restart_pool(home: Home) -> None:
    if not live_daemons(home):
        start_pool(home)
        return
    take_turn(home)
    refuse_while_stopping(home)
    start_master(home, accept_config(home), replace_daemons=True)
    print(f"Restarted the pool in {home.path}.")


def reconfigure_pool(home: Home) -> None:
    refuse_if_alive_elsewhere(home)
    if not live_daemons(home):
        raise NoPoolError(home)
    take_turn(home)
    refuse_while_stopping(home)
    master = find(home, MASTER)
    if master is None:
        raise UserError("the master is not running.", "`pymaster start` starts it, on the new configuration.")
    with master:
        snapshot = accept_config(home)
        master.wake()
        wait_until_settled(home, master.pid, snapshot)
    print("The daemons run on the new configuration.")


def take_turn(home: Home) -> None:
    """Wait until no other command is changing the pool. The turn lasts as long as this process."""
    if home.is_system:
        prepare_home(home)
    deadline = time.monotonic() + _SETTLE_TIMEOUT_S
    while not lock_for_life(home.lock_file("pymaster")):
        if time.monotonic() > deadline:
            problem = f"another command (pid {home.pid('pymaster')}) is still changing the pool."
            raise UserError(problem, "Let it finish, or end it.")
        time.sleep(_POLL_S)
    claim_folder(home)


def refuse_while_stopping(home: Home) -> None:
    if requested_stop(home) and live_pid(home, MASTER):
        raise UserError("the pool is stopping.", "`pymaster stop` hurries it along. Then start it again.")


def accept_config(home: Home) -> Snapshot:
    """Put the config files in force for every daemon that starts from now on, or raise and change nothing."""
    from pybatchd.common.pool.control.config_validation import take_snapshot

    earlier = read_snapshot(home) if live_daemons(home) else None
    try:
        snapshot, warnings = take_snapshot(home, earlier.variables if earlier else {})
    except UserError as error:
        outcome = "The pool keeps its old configuration." if earlier else "Nothing was started."
        raise UserError(error.problem, f"{error.remedy} {outcome}".strip(), error.where) from None
    for notice in warnings:
        warn(notice)
    if "schedd" not in snapshot.daemons and not membership_file(home).exists():
        warn(Notice("DAEMON_LIST has no SCHEDD, so no job can be submitted here."))
    save_snapshot(home, snapshot)
    return snapshot


def start_master(home: Home, snapshot: Snapshot, *, replace_daemons: bool = False) -> None:
    """Start a master, and wait for its daemons.

    If a stopped pool fails to start, no daemon is left running.
    """
    outdated = outdated_daemons(home)
    was_cold = not live_daemons(home)
    is_service = home.service_mark.exists() and service_manager.is_available()
    if is_service:
        service_manager.systemctl(home.is_system, "stop", service_manager.UNIT)
    if replace_daemons:
        kill_and_wait(home, MASTER)
    cancel_stop(home)
    remove_master_status(home)
    if replace_daemons:
        touch_private(restart_request(home))
    else:
        restart_request(home).unlink(missing_ok=True)
    with _start_service(home) if is_service else launch(home, MASTER) as master:
        try:
            # A service's master reads the files itself.
            wait_until_settled(home, master.pid, read_snapshot(home) or snapshot)
        except CannotStartError:
            if was_cold:
                stop_pool(home, StopMode.FAST)
            master.exit_status()
            raise
    if outdated:
        print(
            f"Ended the daemons of another version, which cannot talk to this one: {', '.join(outdated)}. "
            "Any jobs that they were running were killed, and will run again."
        )


def _start_service(home: Home) -> Process:
    service_manager.systemctl(home.is_system, "start", service_manager.UNIT)
    if master := find(home, MASTER):
        return master
    raise UserError(f"the service does not run the pool in {home.path}.", "Run `pymaster install` again.")


def wait_until_settled(home: Home, master_pid: int, snapshot: Snapshot) -> None:
    """Wait until exactly the snapshot's daemons run, with its settings."""
    deadline = time.monotonic() + _SETTLE_TIMEOUT_S
    waiting_for = [MASTER]
    while time.monotonic() < deadline:
        if requested_stop(home):
            raise UserError("the pool was told to stop meanwhile.")
        if live_pid(home, MASTER) != master_pid:
            raise _cannot_start(home, MASTER)
        master_status = read_master_status(home, master_pid)
        if master_status and master_status.config_serial == snapshot.serial:
            if master_status.failing:
                raise _cannot_start(home, master_status.failing[0])
            waiting_for = master_status.unsettled
            if not waiting_for:
                return
        time.sleep(_POLL_S)
    raise UserError(f"the {waiting_for[0]} has not answered for {_SETTLE_TIMEOUT_S:g} s.", _CHECK_STATUS)


def stop_pool(home: Home, stop: StopMode) -> None:
    """Stop the pool, and return when no process is left.

    If the master is dead or hung, a new one does the work.
    """
    refuse_if_alive_elsewhere(home)
    request_stop(home, stop)
    attempts = 0
    while requested_stop(home) and any(live_pid(home, name) for name in (MASTER, *supervised_names(home))):
        if attempts == _MOST_ATTEMPTS:
            warn(Notice("no master could stop the pool, so its daemons are being killed."))
            for name in (MASTER, *supervised_names(home)):
                kill_and_wait(home, name)
            break
        attempts += 1
        _wait_for_master_to_end(home)
    take_turn(home)
    if not requested_stop(home):
        raise UserError("the pool was started again meanwhile.")
    clear_leftovers(home)
    remove_snapshot(home)


def _wait_for_master_to_end(home: Home) -> None:
    """Wait for the master to end, and kill it if its heartbeat stops."""
    found = find(home, MASTER)
    patience_s = _MASTER_PATIENCE_S if found else _NEW_MASTER_PATIENCE_S
    with found or launch(home, MASTER) as master:
        # Before it holds its lock, the signal would end it. It has yet to read the stop requests then anyway.
        if home.pid(MASTER) == master.pid:
            master.wake()
        silent_s = 0.0
        last_beat = None
        while not master.wait(0.1) and requested_stop(home):
            beat = last_heartbeat(home)
            silent_s = silent_s + 0.1 if beat == last_beat else 0.0
            last_beat = beat
            if silent_s > patience_s:
                master.kill()
        master.exit_status()


def _cannot_start(home: Home, daemon: str) -> CannotStartError:
    output = output_file(home, daemon)
    # The master may be trying again, with a fresh file.
    message = read_tail(output).strip() or read_tail(output.with_name(f"{output.name}.1")).strip()
    if "Traceback (most recent call last)" in message:
        message = [line.strip(" |") for line in message.splitlines() if line.strip(" |+-")][-1]
    record = (reports_of(home, daemon) or [output])[-1]
    return CannotStartError(f"the {daemon} cannot start: {message or 'it gave no reason.'}", f"See {record}.")
