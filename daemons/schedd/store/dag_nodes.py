"""The stored nodes of DAGs' runs. A changed node gets a new position, so readers can follow the changes."""

from __future__ import annotations

import sqlite3
from contextlib import suppress

from pybatchd.common.protocol.frames import unpack
from pybatchd.common.protocol.messages.dag_nodes import (
    NODES_PER_MESSAGE,
    DagNode,
    DagNodePage,
    QueryDagNodes,
    StoreDagNodes,
)
from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.schedd.store.formats import UNREADABLE

_LARGEST = 2**63 - 1


def write_dag_nodes(db: sqlite3.Connection, reports: list[StoreDagNodes]) -> None:
    for report in reports:
        failed, nodes = set(report.failed), zip(report.indexes, report.nodes, strict=False)
        db.executemany(
            "REPLACE INTO dag_nodes VALUES (NULL, ?, ?, ?, ?)",
            [(report.manager, min(index, _LARGEST), index in failed, record) for index, record in nodes],
        )


def read_dag_nodes(db: sqlite3.Connection, query: QueryDagNodes) -> DagNodePage:
    condition = "AND has_failed = 1" if query.failed_only else ""
    rows = db.execute(
        f"SELECT position, record FROM dag_nodes WHERE manager = ? AND position > ? {condition} "
        "ORDER BY position LIMIT ?",
        (min(query.manager, _LARGEST), min(query.cursor, _LARGEST), NODES_PER_MESSAGE),
    ).fetchall()
    nodes = []
    for _, record in rows:
        with suppress(*UNREADABLE):
            nodes.append(to_record(DagNode, unpack(record)))
    return DagNodePage(nodes, rows[-1][0] if rows else query.cursor)
