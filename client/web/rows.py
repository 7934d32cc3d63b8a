"""A batch's rows, as a grid and as pages of a table. Both come from one reading of the rows' states."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.protocol.messages.batches import QueryRows, QueryStates
from pybatchd.jobs.schedd_client import id_of
from pybatchd.web.jobs import ROW_NAMES, table_rows
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

PAGE_ROWS = 25
# The states, by their codes in a StatesPage.
STATES = (*(state.value for state in JobState), "unknown")

# A part is as much of a batch as the schedd reads quickly: about 5,000 clusters or 4 million rows.
_PAGES_IN_PART = 10
_MAX_CELLS = 10_000
_UNFINISHED = [state.value for state in JobState if not state.has_ended]
# A cell that stands for several rows shows the first of these states that one of them has.
_URGENCY = [
    STATES.index(each) for each in "failed held running suspended removed idle unknown succeeded".split()
]


class Span(NamedTuple):
    """Consecutive rows of one cluster."""

    # The first one's place in the part.
    place: int
    cluster: int
    proc: int
    node: str


class Part(NamedTuple):
    spans: list[Span]
    states: bytes
    # The first row of the next part, or None at the batch's end.
    next: str | None

    def row_at(self, place: int) -> JobId:
        span = self.spans[bisect_right(self.spans, place, key=lambda each: each.place) - 1]
        return JobId(span.cluster, span.proc + place - span.place)

    def places_of(self, state: str) -> Iterator[int]:
        return (found.start() for found in re.finditer(re.escape(bytes([STATES.index(state)])), self.states))


def read_part(pool: PoolClient, cluster: int, start: JobId, size: int | None = None) -> Part:
    """Return the rows of the cluster's batch from `start` on."""
    spans: list[Span] = []
    states = bytearray()
    with pool.connect("schedd") as schedd:
        for page in islice(schedd.pages(QueryStates(cluster, str(start))), _PAGES_IN_PART):
            for each in page.clusters:
                skipped = max(start.proc - each.first, 0) if each.cluster == start.cluster else 0
                spans.append(Span(len(states), each.cluster, each.first + skipped, each.node))
                states += each.states[skipped:]
            if size and len(states) > size:
                break
    part = Part(spans, bytes(states), page.next)
    if size and len(states) > size:
        return Part([span for span in spans if span.place < size], part.states[:size], str(part.row_at(size)))
    return part


def grid(part: Part) -> Json:
    states = part.states
    step = max(-(-len(states) // _MAX_CELLS), 1)
    cells = (states[start : start + step] for start in range(0, len(states), step))
    return {
        "cells": "".join(str(next(code for code in _URGENCY if code in cell)) for cell in cells),
        "legend": STATES,
        "rows_in_cell": step,
        "size": len(states),
        "spans": part.spans,
        "next_part": part.next,
    }


def listing(pool: PoolClient, part: Part, state: str, page: int) -> Json:
    """Return one page of the rows in this state. Past the end that is the last page."""
    counts = {name: part.states.count(code) for code, name in enumerate(STATES)}
    if state in _UNFINISHED and not any(counts[each] for each in _UNFINISHED):
        state, page = "", 0
    found = counts[state] if state else len(part.states)
    page = min(page, max(found - 1, 0) // PAGE_ROWS)
    places = islice(
        part.places_of(state) if state else range(found), page * PAGE_ROWS, (page + 1) * PAGE_ROWS
    )
    rows = {part.row_at(place): STATES[part.states[place]] for place in places}
    ads = _latest_ads(pool, list(rows))
    jobs = [{**job, "row": str(row)} for row, job in zip(rows, table_rows(pool, ads), strict=True)]
    for job, ad, outcome in zip(jobs, ads, rows.values(), strict=True):
        # An ad that history has dropped may be made again from its template, which knows no outcome.
        if "IsDropped" in ad or (outcome not in _UNFINISHED and not state_of(ad).has_ended):
            job.update(state=outcome, since=0, remark="History no longer has this job.", is_dropped=True)
    return {
        "jobs": jobs,
        "counts": counts,
        "state": state,
        "page": page,
        "page_rows": PAGE_ROWS,
        "found": found,
    }


def latest_job(pool: PoolClient, row: JobId) -> Json:
    for job in _latest_ads(pool, [row]):
        return {"id": id_of(job)}
    raise NotFoundError(f"there is no job {row}.")


def _latest_ads(pool: PoolClient, rows: list[JobId]) -> list[ClassAd]:
    ads: list[ClassAd] = []
    with pool.connect("schedd") as schedd:
        for _, run in groupby(enumerate(rows), lambda each: (each[1].cluster, each[1].proc - each[0])):
            first, *others = (row for _, row in run)
            query = QueryRows(first.cluster, [], first.proc, first.proc + 1 + len(others), ROW_NAMES)
            ads += (job for page in schedd.pages(query) for job in page.jobs)
    return ads
