"""The collector's record of the pool's use over the last month, which outlives restarts."""

from __future__ import annotations

import contextlib
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from pybatchd.common.protocol.messages.pool_use import PoolTotals, PoolUse, UsePoint
from pybatchd.daemons.runtime.logs import RepeatedWarning

SAMPLE_INTERVAL_S = 5
KEPT_S = 31 * 86400

# Each sample is added to one row of each of these lengths, and a length's rows are kept for so long.
_ROWS_KEPT_S = {10: 3600, 60: 2 * 86400, 900: KEPT_S}
_POINTS = 180
_SAVE_INTERVAL_S = 60
# A row holds sums, and how many samples had figures for machines and for jobs.
_SCHEMA = """CREATE TABLE IF NOT EXISTS samples (length INTEGER, start INTEGER, machine_samples, used, cpus,
    job_samples, idle, held, PRIMARY KEY (length, start)) WITHOUT ROWID"""
_SUMS = ("machine_samples", "used", "cpus", "job_samples", "idle", "held")
_ADD = f"""INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS)}"""
_READ = """SELECT avg(start) + length / 2.0,
    total(used) / sum(machine_samples), total(cpus) / sum(machine_samples),
    total(idle) / sum(job_samples), total(held) / sum(job_samples)
    FROM samples WHERE length = ? AND start BETWEEN ? AND ? GROUP BY start / ? ORDER BY 1"""


class UseHistory:
    """Stores samples in SQLite. A disk that fails costs samples, and never stops the collector."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: list[tuple[float, ...]] = []
        self._failure = RepeatedWarning("use_history_failed")

    async def keep_sampling(self, totals: Callable[[], PoolTotals]) -> None:
        """Sample until cancelled. The first pause lets the hosts report to a new collector."""
        try:
            while True:
                await trio.sleep(SAMPLE_INTERVAL_S)
                self.add(totals(), time.time())
                if len(self._unsaved) * SAMPLE_INTERVAL_S >= _SAVE_INTERVAL_S:
                    self.save(time.time())
        finally:
            self.save(time.time())

    def add(self, totals: PoolTotals, now: float) -> None:
        machines = (1, totals.cpus.used, totals.cpus.total) if totals.cpus else (0, 0, 0)
        jobs = (1, totals.jobs["idle"], totals.jobs["held"]) if totals.jobs else (0, 0, 0)
        if totals.cpus or totals.jobs:
            self._unsaved.append((int(now), *map(float, (*machines, *jobs))))

    def save(self, now: float) -> None:
        samples, self._unsaved = self._unsaved, []
        if not samples:
            return
        with self._surviving_failure(), self._open() as database:
            for length, kept_s in _ROWS_KEPT_S.items():
                database.executemany(_ADD, [(length, at - at % length, *sums) for at, *sums in samples])
                database.execute("DELETE FROM samples WHERE length = ? AND start < ?", (length, now - kept_s))

    def read(self, span_s: int, now: float) -> PoolUse:
        self.save(now)
        span_s = min(max(span_s, 1), KEPT_S)
        length = next(length for length, kept_s in _ROWS_KEPT_S.items() if span_s <= kept_s)
        use = PoolUse(length * math.ceil(span_s / _POINTS / length), [])
        with self._surviving_failure(), self._open() as database:
            rows = database.execute(_READ, (length, now - span_s, now, use.step_s))
            use.points = [UsePoint(min(at, now), *means) for at, *means in rows]
        return use

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path, timeout=0.1)) as database, database:
            # Waiting for the disk would delay matches. A file that a power cut has damaged is set aside.
            database.execute("PRAGMA synchronous = OFF")
            database.execute(_SCHEMA)
            yield database

    @contextlib.contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self._failure.log(str(error), path=str(self._path))
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with contextlib.suppress(OSError):
                    self._path.replace(f"{self._path}.damaged")
