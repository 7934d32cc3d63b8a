"""`pymaster status --all` and `restart --all`. Each exits with 1 if it could not cover every host."""

from __future__ import annotations

import json
import time
from types import NoneType

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.fleet import HostTask, TaskKind
from pybatchd.common.protocol.messages.members import MemberRow
from pybatchd.hosts import pool_control
from pybatchd.hosts.daemon_rows import Row
from pybatchd.hosts.fleet import ask_hosts, list_hosts, read_report
from pybatchd.terminal.cli import warn
from pybatchd.terminal.display import aligned, printable

_ROW_SHAPE = (str, (int, NoneType), str, int, (str, NoneType), (str, NoneType))
_COMEBACK_TIMEOUT_S = 90.0
_RECONNECT_TIMEOUT_S = 10.0
_POLL_S = 0.25


def status(home: Home, *, as_json: bool) -> int:
    rows: list[tuple[str, Row]] = []
    failures = {}
    for host, answer in ask_hosts(home, list_hosts(home), HostTask(TaskKind.STATUS)).items():
        try:
            rows += [(host, Row(*cells)) for cells in read_report(answer, *_ROW_SHAPE)]
        except UserError as error:
            failures[host] = error
            rows.append((host, Row("", None, "unknown", 0, None, None)))
    if as_json:
        print(json.dumps([{"host": host, **row._asdict()} for host, row in rows if row.pid], indent=2))
    else:
        table = [["HOST", "DAEMON", "PID", "STATE", "RESTARTS", "OWNER", "LATEST REPORT"]]
        for host, (name, pid, state, restarts, report, owner) in rows:
            cells = host, name, str(pid or ""), state, str(restarts) if name else "", owner, report
            table.append([printable(cell or "-") for cell in cells])
        print(*aligned(table), sep="\n")
    return _report(failures, "did not tell its status")


def restart(home: Home) -> int:
    """Restart the other hosts together, and then this one, through which their answers come."""
    _, *others = list_hosts(home)
    for guest in (host for host in others if host.is_guest):
        print(f"Left {guest.name} alone, since a borrowed worker would end.")
    hosts = {host.name: host for host in others if not host.is_guest}
    failures, restarting = {}, []
    for name, answer in ask_hosts(home, list(hosts.values()), HostTask(TaskKind.RESTART)).items():
        # A restart ends the daemon that would answer, so only a refusal is ever heard.
        if answer.is_missing or not answer.problem:
            restarting.append(hosts[name])
        else:
            failures[name] = UserError(printable(answer.problem), printable(answer.remedy))
    for name in _wait_for_comeback(home, restarting):
        failures[name] = UserError(
            f"it was not back within {_COMEBACK_TIMEOUT_S:g} s.", "See `pymaster hosts`."
        )
    pool_control.restart_pool(home)
    _wait_for_reconnection(home, hosts.keys() - failures.keys())
    return _report(failures, "was not seen to restart")


def _wait_for_comeback(home: Home, hosts: list[MemberRow]) -> list[str]:
    """Print each host as its new daemon connects. Return those that did not in time."""
    before = {host.name: host.started_at for host in hosts}
    deadline = time.monotonic() + _COMEBACK_TIMEOUT_S
    while before and time.monotonic() < deadline:
        for host in list_hosts(home):
            if host.name in before and host.state == "connected" and host.started_at > before[host.name]:
                del before[host.name]
                print(f"Restarted {host.name}, which runs pybatchd {printable(host.version)}.", flush=True)
        time.sleep(_POLL_S)
    return list(before)


def _wait_for_reconnection(home: Home, names: set[str]) -> None:
    """Give the hosts a moment to find the new collector, so that the next command reaches them."""
    deadline = time.monotonic() + _RECONNECT_TIMEOUT_S
    while time.monotonic() < deadline:
        if names <= {host.name for host in list_hosts(home) if host.state == "connected"}:
            return
        time.sleep(_POLL_S)


def _report(failures: dict[str, UserError], outcome: str) -> int:
    for host, error in failures.items():
        warn(Notice(f"{host} {outcome}: {error.problem}", error.remedy))
    return 1 if failures else 0
