"""This host's daemons, and the master's reports of their failures."""

from __future__ import annotations

import re
from datetime import UTC, datetime

from pybatchd.common.platform.json_files import read_tail
from pybatchd.common.pool.control.master_status import report_folder
from pybatchd.hosts.daemon_rows import Row, daemon_rows
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

_REPORT_NAME = re.compile(r"([^/\\:]+)-([0-9]{8}T[0-9]{6}\.[0-9]{6})Z\.txt")
_MAX_REPORTS = 100
_REPORT_BYTES = 2**18
_UNREADABLE = "Only the pool's administrator can read this report."


def full_name(daemon: Row) -> str:
    return f"{daemon.name}@{daemon.owner}" if daemon.owner else daemon.name


def describe_daemons(pool: PoolClient) -> Json:
    home = pool.home
    daemons = [
        {"name": full_name(row), "pid": row.pid, "activity": row.state, "restarts": row.restarts}
        for row in daemon_rows(home)
    ]
    names = (_REPORT_NAME.fullmatch(path.name) for path in report_folder(home).glob("*.txt"))
    newest = sorted(filter(None, names), key=lambda name: name[2], reverse=True)[:_MAX_REPORTS]
    reports = [
        {
            "name": name[0],
            "daemon": name[1],
            "time": datetime.strptime(name[2], "%Y%m%dT%H%M%S.%f").replace(tzinfo=UTC).timestamp(),
            "summary": _text(pool, name[0]).partition("\n")[0] or f"The {name[1]} failed.",
        }
        for name in newest
    ]
    return {"daemons": daemons, "reports": reports}


def describe_report(pool: PoolClient, name: str) -> Json:
    names = (path.name for path in report_folder(pool.home).glob("*"))
    if not (_REPORT_NAME.fullmatch(name) and name in names):
        raise NotFoundError("there is no such report.", "The master keeps only the latest of each daemon.")
    return {"text": _text(pool, name) or _UNREADABLE}


def _text(pool: PoolClient, name: str) -> str:
    # The service's account can read every report, and a report may quote any user's data.
    return read_tail(report_folder(pool.home) / name, _REPORT_BYTES) if pool.visitor.is_administrator else ""
