"""Answers about batches and usage, from the stored records and the jobs that are queued."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import JobState
from pybatchd.common.job.run_state import STARTED
from pybatchd.common.protocol.frames import pack
from pybatchd.common.protocol.messages import batches as asked
from pybatchd.common.protocol.messages.queue import JobPage
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import SLICE, JobTable, StepContext
from pybatchd.daemons.schedd.model.batch_records import BLOCK, Batch, ClusterRecord
from pybatchd.daemons.schedd.model.batch_reports import BatchReports
from pybatchd.daemons.schedd.model.usage import HOUR_S, charge
from pybatchd.daemons.schedd.requests.authorization import Caller
from pybatchd.daemons.schedd.requests.queries import PAGE_BYTES, parse_cursor, project

BatchQuery = (
    asked.FindBatches
    | asked.GetBatches
    | asked.SummarizeBatch
    | asked.QueryStates
    | asked.QueryRows
    | asked.QueryUsage
)

_MAX_BATCHES_IN_PAGE = 1000
_BLOCKS_IN_PAGE = 500
_ROWS_IN_PAGE = 500
_LAST_HOUR = 2**40
_STATE_CODES = {state: code for code, state in enumerate([*JobState, None])}
_UNKNOWN_CODE = _STATE_CODES[None]


@attrs.define
class BatchQueries:
    """Reads the store as well as the table, so it must be asked before a step has changed anything."""

    _context: StepContext
    _table: JobTable
    _executors: Executors

    def answer(self, query: BatchQuery, caller: Caller) -> Message:
        reports = BatchReports(self._table)
        match query:
            case asked.FindBatches():
                limit = min(max(query.limit, 1), _MAX_BATCHES_IN_PAGE)
                found, cursor = self._table.archive.batches.find(query, limit)
                return asked.BatchPage(list(map(reports.info, found)), cursor)
            case asked.GetBatches():
                return asked.BatchPage(self._get(reports, query))
            case asked.SummarizeBatch():
                return reports.summary(self._look_up(query.cluster)[0], caller.owns)
            case asked.QueryStates():
                return self._states(query)
            case asked.QueryRows():
                return self._rows(reports, query, caller)
            case asked.QueryUsage():
                return self._usage(query, self._context.now.wall)

    def _look_up(self, cluster: int) -> tuple[Batch, ClusterRecord]:
        stored = self._table.archive.batches
        if (record := stored.cluster(cluster)) and (batch := stored.batch(record.batch)):
            return batch, record
        raise UserError(f"there is no record of cluster {cluster}.", "`pyq` and `pyhistory` list the jobs.")

    def _get(self, reports: BatchReports, query: asked.GetBatches) -> list[asked.BatchInfo]:
        if len(query.clusters) > SLICE:
            raise UserError(f"at most {SLICE} clusters can be looked up at once.")
        stored = self._table.archive.batches
        records = list(filter(None, map(stored.cluster, dict.fromkeys(query.clusters))))
        batches = {each: stored.batch(each) for each in dict.fromkeys(record.batch for record in records)}
        if query.each_alone:
            return [reports.cluster_info(batch, each) for each in records if (batch := batches[each.batch])]
        return [reports.info(batch) for batch in batches.values() if batch]

    def _states(self, query: asked.QueryStates) -> asked.StatesPage:
        stored, batch = self._table.archive.batches, self._look_up(query.cluster)[0]
        after = parse_cursor(query.cursor)
        codes = bytes(_STATE_CODES[batch.state_of(cell)] for cell in range(batch.cells_in_use))
        page: list[asked.ClusterStates] = []
        room = _BLOCKS_IN_PAGE
        for record in stored.clusters(batch.id, after.cluster):
            first = after.proc - after.proc % BLOCK if record.id == after.cluster else 0
            if room <= 0:
                return asked.StatesPage(page, str(JobId(record.id, first)))
            # A page reaches less far into a queued cluster, whose jobs must be looked at one by one.
            queued = self._table.clusters.get(record.id)
            is_costly = queued is not None and len(queued.jobs) > SLICE
            starts = range(first, record.size, BLOCK)[: room // 10 + 1 if is_costly else room]
            cells = b"".join(stored.block(JobId(record.id, start)) for start in starts)
            states = bytearray(cells[: max(record.size - first, 0)].translate(codes.ljust(256)))
            self._mark_queued(record, first, states)
            page.append(asked.ClusterStates(record.id, record.node, first, bytes(states)))
            room -= len(starts) * (10 if is_costly else 1)
            if first + len(states) < record.size:
                return asked.StatesPage(page, str(JobId(record.id, first + len(states))))
        return asked.StatesPage(page, None)

    def _mark_queued(self, record: ClusterRecord, first: int, states: bytearray) -> None:
        """Write the status of each row that has not ended. Its job is in this cluster or in a rerun."""
        index = states.find(_UNKNOWN_CODE) if record.unfinished else -1
        while index >= 0:
            row, stop = JobId(record.id, first + index), index + 1
            job = self._table.find(row)
            if job and not job.is_finished:
                stop = min(job.id.proc + job.size - first, len(states))
            else:
                job = self._table.find(self._table.archive.batches.attempts(row)[-1])
            if job:
                state = JobState.__members__.get(job.status.name, JobState.RUNNING)
                states[index:stop] = bytes([_STATE_CODES[state]]) * (stop - index)
            index = states.find(_UNKNOWN_CODE, stop)

    def _rows(self, reports: BatchReports, query: asked.QueryRows, caller: Caller) -> JobPage:
        batch, record = self._look_up(query.cluster)
        stop = record.size if query.stop is None else min(query.stop, record.size)
        procs = range(max(query.first, parse_cursor(query.cursor).proc), stop)
        wanted, limit = {name.lower() for name in query.projection}, min(query.limit or SLICE, _ROWS_IN_PAGE)
        page: list[ClassAd] = []
        size = 0
        named = (proc for proc in query.procs if proc in procs)
        for proc in named if query.procs else self._procs_in(batch, record, procs, query.states):
            if len(page) >= max(limit, 1) or size > PAGE_BYTES:
                return JobPage(page, str(JobId(record.id, proc)), [])
            ad = reports.latest_ad(JobId(record.id, proc))
            page.append(project(ad, wanted and wanted | {"isdropped"}, caller.hidden_in(ad)))
            size += len(pack(page[-1]))
        return JobPage(page, None, [])

    def _procs_in(
        self, batch: Batch, record: ClusterRecord, procs: range, states: list[str]
    ) -> Iterator[int]:
        if not states:
            yield from procs
            return
        stored = self._table.archive.batches
        marks = bytes(batch.state_of(cell) in states for cell in range(batch.cells_in_use)).ljust(256, b"\0")
        blocks = stored.blocks_with_causes(record.id, min(procs.start, record.size))
        if JobState.SUCCEEDED in states:
            starts = range(procs.start - procs.start % BLOCK, procs.stop, BLOCK)
            blocks = ((start, stored.block(JobId(record.id, start))) for start in starts)
        for start, cells in blocks:
            marked = cells.translate(marks)
            index = marked.find(1, max(procs.start - start, 0))
            while index >= 0 and start + index < procs.stop:
                yield start + index
                index = marked.find(1, index + 1)

    def _usage(self, query: asked.QueryUsage, now: float) -> asked.UsagePage:
        until = _LAST_HOUR if query.until is None else _within_hours(-(-query.until // HOUR_S))
        period = _within_hours(query.period_hours) or _LAST_HOUR
        first = _within_hours(query.since // HOUR_S)
        usage, stop = self._table.archive.usage(range(first, until), period)
        for job in dict.fromkeys(self._executors.jobs_by_run.values()):
            if (run := job.run) and run.state in STARTED and run.started_at:
                start, end = max(run.started_at, first * HOUR_S), min(now, stop * HOUR_S)
                charge(usage, job.ad, run.resources, [(start, end)], period)
        rows = [asked.Usage(hour * HOUR_S, *account, *totals) for (hour, account), totals in usage.items()]
        return asked.UsagePage(rows, stop * HOUR_S if stop < until else None)


def _within_hours(hours: float) -> int:
    return int(min(max(hours, 0), _LAST_HOUR))
