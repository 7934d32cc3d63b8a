"""Pages of the queue and of history. A page is bounded in work and size, so other work gets its turn."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, referenced_closure
from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.job.ids import JobId, parse_job_selector
from pybatchd.common.job.url_secrets import public_urls
from pybatchd.common.protocol.frames import pack
from pybatchd.common.protocol.messages.batches import MAX_BATCHES_IN_QUERY
from pybatchd.common.protocol.messages.queue import QueryJobs
from pybatchd.daemons.schedd.model import SLICE, JobRange, JobTable
from pybatchd.daemons.schedd.model.records import HistoryQuery
from pybatchd.daemons.schedd.model.run_totals import ad_at
from pybatchd.daemons.schedd.requests.authorization import Caller
from pybatchd.daemons.schedd.requests.history_rows import HistoryRows
from pybatchd.daemons.schedd.requests.selection import Selector

PAGE_BYTES = 4 * 2**20
_PAGE_STEPS = 200_000
_STEPS_A_REFERENCE = 10
_PAST_ALL_PROCS = 999_999_999

# A cursor, and the ads that come just before it.
_Candidates = tuple[object, list[ClassAd]]


def page_of(
    query: QueryJobs, caller: Caller, table: JobTable, now: float
) -> tuple[list[ClassAd], str | None]:
    """Return the page's ads, and the cursor of the next page if there may be one."""
    selector = Selector(query.selection, caller, now)
    wanted = {name.lower() for name in query.projection}
    if wanted and query.summary:
        wanted |= {"jobcount", "lastprocid"}
    rows = HistoryRows(selector, table.archive.batches) if query.history and query.by_row else None
    shows = (rows or selector).shows
    page: list[ClassAd] = []
    size = 0
    if query.limit is not None and query.limit <= 0:
        return page, None
    with EvalBudget(_PAGE_STEPS) as allowance:
        candidates = _candidates(query, selector, table, rows)
        for looked_at, (cursor, ads) in enumerate(candidates, start=1):
            for ad in filter(shows, ads):
                page.append(project(ad, wanted, caller.hidden_in(ad)))
                size += len(pack(page[-1]))
            is_full = len(page) >= (query.limit or SLICE) or size > PAGE_BYTES
            if is_full or looked_at == SLICE or allowance.steps_left <= 0:
                return page, str(cursor)
    return page, None


def parse_cursor(text: str) -> JobId:
    """Return the job at which a page stopped. In history, its cluster stands for a position."""
    if (cursor := parse_job_selector(text or "0")) is None:
        raise UserError("the cursor is not one that a page gave.")
    return JobId(cursor[0], cursor[1] or 0)


def _candidates(
    query: QueryJobs, selector: Selector, table: JobTable, rows: HistoryRows | None
) -> Iterator[_Candidates]:
    cursor = parse_cursor(query.cursor)
    if len(query.batches) > MAX_BATCHES_IN_QUERY:
        raise UserError(f"a query can name at most {MAX_BATCHES_IN_QUERY} batches.")
    if query.history:
        ids, batches = selector.only_ids, query.batches
        if ids and rows and rows.batches:
            ids, batches = [], rows.batches if len(rows.batches) <= MAX_BATCHES_IN_QUERY else []
        past = table.archive.history(
            HistoryQuery(ids, batches, query.only_failed, cursor.cluster, query.forwards)
        )
        return ((position, [ad]) for position, ad in past)
    return _queued(query, selector, table, cursor)


def _queued(query: QueryJobs, selector: Selector, table: JobTable, after: JobId) -> Iterator[_Candidates]:
    counts = table.current_counts() if query.summary else None
    for cluster in selector.clusters(table, after.cluster):
        first = after.proc + 1 if cluster.id == after.cluster else 0
        is_summed = not first and cluster.id not in table.out_of_contact
        summary = (
            counts.summary_of(cluster) if counts and is_summed and selector.takes_all_of(cluster) else []
        )
        if summary:
            yield JobId(cluster.id, _PAST_ALL_PROCS), summary
        else:
            for procs, job in selector.candidates(cluster, first):
                if isinstance(job, JobRange):
                    yield from _in_range(query, selector, job, procs)
                else:
                    yield job.id, [ad_at(job, selector.now)]


def _in_range(
    query: QueryJobs, selector: Selector, job_range: JobRange, procs: range
) -> Iterator[_Candidates]:
    """Yield the ads of a range's jobs, materializing them only if the query needs that."""
    cluster = job_range.id.cluster
    if len(procs) > 1 and not job_range.differs_in(selector.names_read):
        ad = job_range.outline(procs.start)
        if query.summary:
            ad.update({"JobCount": len(procs), "LastProcId": procs[-1]})
        if query.summary or not selector.shows(ad):
            yield JobId(cluster, procs[-1]), [ad]
            return
    is_needed = not query.projection or job_range.needs_materializing_for(
        selector.names_read.union(query.projection)
    )
    for proc in procs:
        yield JobId(cluster, proc), [job_range.make(proc)[0].ad if is_needed else job_range.outline(proc)]
        if is_needed and EvalBudget.in_force:
            EvalBudget.in_force.steps_left -= job_range.factory.last_cost * _STEPS_A_REFERENCE


def project(ad: ClassAd, wanted: set[str], hidden: tuple[str, ...]) -> ClassAd:
    """Return the wanted attributes and those that they read, without another user's secrets."""
    shown = ad.flat()
    if wanted:
        names = referenced_closure(ad, wanted)
        shown = {name: value for name, value in shown.items() if name.lower() in names}
    projected = ClassAd(shown)
    if hidden:
        projected.update(public_urls(projected))
        for name in hidden:
            projected.pop(name)
    return projected
