"""The stored nodes of DAGs' runs. A changed node gets a new position, so readers can follow the changes."""

from __future__ import annotations

import sqlite3

from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.dag_nodes import (
    NODES_PER_MESSAGE,
    DagNode,
    DagNodePage,
    QueryDagNodes,
    StoreDagNodes,
)
from pybatchd.common.protocol.records import to_record

_LARGEST = 2**63 - 1


def write_dag_nodes(db: sqlite3.Connection, reports: list[StoreDagNodes]) -> None:
    for report in reports:
        db.executemany(
            "REPLACE INTO dag_nodes VALUES (NULL, ?, ?, ?, ?)",
            ((report.manager, min(n.index, _LARGEST), n.failure is not None, pack(n)) for n in report.nodes),
        )


def read_dag_nodes(db: sqlite3.Connection, query: QueryDagNodes) -> DagNodePage:
    condition = "AND has_failed = 1" if query.failed_only else ""
    rows = db.execute(
        f"SELECT position, record FROM dag_nodes WHERE manager = ? AND position > ? {condition} "
        "ORDER BY position LIMIT ?",
        (min(query.manager, _LARGEST), min(query.cursor, _LARGEST), NODES_PER_MESSAGE),
    ).fetchall()
    nodes = [to_record(DagNode, unpack(record)) for _, record in rows]
    return DagNodePage(nodes, rows[-1][0] if rows else query.cursor)
