"""This host's daemons, as `pymaster status` lists them."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.pool.control.master_status import DaemonStatus, read_master_status, reports_of
from pybatchd.common.pool.control.processes import MASTER, live_daemons, live_dagmans
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import kind_of, owner_of


class Row(NamedTuple):
    name: str
    pid: int | None
    state: str
    restarts: int
    report: str | None
    # Only a system pool's shadow, starter or DAG manager has an owner.
    owner: str | None


def daemon_rows(home: Home) -> list[Row]:
    pids = live_daemons(home) | live_dagmans(home)
    master_status = read_master_status(home, pids.get(MASTER))
    states = master_status.daemons if master_status else {}
    usual = DaemonStatus("stopping" if master_status and master_status.stop else "running", 0, 0)
    rows = []
    for name in dict.fromkeys([MASTER, *states, *pids]):
        state, reports = states.get(name, usual), reports_of(home, name)
        activity = state.activity.replace("down", "starting") if name in pids else "down"
        report = str(reports[-1]) if reports else None
        kind = kind_of(name).partition("-")[0]
        rows.append(Row(kind, pids.get(name), activity, state.restarts, report, owner_of(name) or None))
    return rows
