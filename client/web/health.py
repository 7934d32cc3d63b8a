"""This host's daemons, and the master's reports of their failures."""

from __future__ import annotations

import re
from datetime import UTC, datetime

from pybatchd.common.platform.json_files import read_tail
from pybatchd.common.pool.control.master_status import DaemonStatus, read_master_status, report_folder
from pybatchd.common.pool.home import Home
from pybatchd.web.pool_client import Json, NotFoundError

_REPORT_NAME = re.compile(r"([^/\\:]+)-([0-9]{8}T[0-9]{6}\.[0-9]{6})Z\.txt")
_MAX_REPORTS = 100
_REPORT_BYTES = 2**18
_UNREADABLE = "Only the pool's administrator can read this report."


def daemon_states(home: Home) -> dict[str, DaemonStatus]:
    """Return the daemons' states, or nothing if the master is not running."""
    bulletin = read_master_status(home, home.pid("master"))
    return bulletin.daemons if bulletin else {}


def describe_daemons(home: Home) -> Json:
    daemons = [{"name": name, **state._asdict()} for name, state in daemon_states(home).items()]
    names = (_REPORT_NAME.fullmatch(path.name) for path in report_folder(home).glob("*.txt"))
    newest = sorted(filter(None, names), key=lambda name: name[2], reverse=True)[:_MAX_REPORTS]
    reports = [
        {
            "name": name[0],
            "daemon": name[1],
            "time": datetime.strptime(name[2], "%Y%m%dT%H%M%S.%f").replace(tzinfo=UTC).timestamp(),
            "summary": _text(home, name[0]).partition("\n")[0],
        }
        for name in newest
    ]
    return {"daemons": daemons, "reports": reports}


def describe_report(home: Home, name: str) -> Json:
    if not (_REPORT_NAME.fullmatch(name) and name in (path.name for path in report_folder(home).glob("*"))):
        raise NotFoundError("there is no such report.", "The master keeps only the latest of each daemon.")
    return {"text": _text(home, name)}


def _text(home: Home, name: str) -> str:
    return read_tail(report_folder(home) / name, _REPORT_BYTES) or _UNREADABLE
