"""The hourly usage in the store."""

from __future__ import annotations

import sqlite3

from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.daemons.schedd.model.usage import Account, HourlyUsage

_ROWS_AT_ONCE = 20_000


def write_usage(db: sqlite3.Connection, usage: HourlyUsage) -> None:
    db.executemany(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
        " SET core_s = core_s + excluded.core_s, gpu_s = gpu_s + excluded.gpu_s,"
        " memory_mb_s = memory_mb_s + excluded.memory_mb_s",
        [(hour, pack(list(account)), *totals) for (hour, account), totals in usage.items()],
    )


def read_usage(db: sqlite3.Connection, hours: range, period: int) -> tuple[HourlyUsage, int]:
    """Return the first part of these hours, added up by period, and the hour at which that part stops."""
    query = "SELECT hour + 1 FROM usage WHERE hour >= ? AND hour < ? ORDER BY hour LIMIT 1 OFFSET ?"
    (stop,) = db.execute(query, (hours.start, hours.stop, _ROWS_AT_ONCE)).fetchone() or (hours.stop,)
    rows = db.execute(
        "SELECT hour - hour % ?, account, sum(core_s), sum(gpu_s), sum(memory_mb_s) FROM usage"
        " WHERE hour >= ? AND hour < ? GROUP BY 1, 2",
        (period, hours.start, stop),
    )
    return {(hour, Account(*unpack(account))): totals for hour, account, *totals in rows}, stop
