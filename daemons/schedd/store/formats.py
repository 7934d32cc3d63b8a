"""The tables of the store, and how a store of an earlier format becomes one of today's."""

from __future__ import annotations

import sqlite3
from contextlib import suppress

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.common.protocol.frames import ProtocolError, pack, unpack

# Reading a damaged record raises one of these.
UNREADABLE = (ValueError, TypeError, ProtocolError)

FORMAT_VERSION = 4

# A batch's `position` is its place among the ended ones. History's `batch` is NULL if it equals the cluster.
# `dropped_failures` has the failed jobs that history has dropped, until the rest of their cluster follows.
NEW_IN_4 = """
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, owner BLOB NOT NULL, name BLOB NOT NULL, is_dag INTEGER NOT NULL,
    submitted_at REAL NOT NULL, ended_at REAL, open_label BLOB, position INTEGER, record BLOB NOT NULL
);
CREATE INDEX batches_by_label ON batches (open_label) WHERE open_label NOT NULL;
CREATE INDEX batches_by_position ON batches (position);
CREATE TABLE members (cluster INTEGER PRIMARY KEY, batch INTEGER NOT NULL, node BLOB, record BLOB NOT NULL);
CREATE INDEX members_by_batch ON members (batch);
CREATE INDEX members_by_node ON members (batch, node) WHERE node NOT NULL;
CREATE TABLE blocks (
    cluster INTEGER NOT NULL, first INTEGER NOT NULL, has_causes INTEGER NOT NULL, cells BLOB NOT NULL,
    PRIMARY KEY (cluster, first)
) WITHOUT ROWID;
CREATE INDEX blocks_with_causes ON blocks (cluster, first) WHERE has_causes;
CREATE TABLE reruns (
    cluster INTEGER NOT NULL, proc INTEGER NOT NULL, row_cluster INTEGER NOT NULL, row_proc INTEGER NOT NULL,
    PRIMARY KEY (cluster, proc)
);
CREATE INDEX reruns_by_row ON reruns (row_cluster, row_proc);
CREATE TABLE usage (
    hour INTEGER NOT NULL, account BLOB NOT NULL,
    core_s REAL NOT NULL, gpu_s REAL NOT NULL, memory_mb_s REAL NOT NULL,
    PRIMARY KEY (hour, account)
) WITHOUT ROWID;
CREATE TABLE dag_nodes (
    position INTEGER PRIMARY KEY AUTOINCREMENT, manager INTEGER NOT NULL, node INTEGER NOT NULL,
    has_failed INTEGER NOT NULL, record BLOB NOT NULL, UNIQUE (manager, node)
);
CREATE INDEX dag_nodes_by_manager ON dag_nodes (manager);
CREATE INDEX dag_nodes_failed ON dag_nodes (manager, has_failed) WHERE has_failed = 1;
CREATE TABLE notifications (serial INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE dropped_failures (
    cluster INTEGER NOT NULL, proc INTEGER NOT NULL, ad BLOB NOT NULL, PRIMARY KEY (cluster, proc)
);
ALTER TABLE history ADD COLUMN batch INTEGER;
ALTER TABLE history ADD COLUMN failed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX history_by_batch ON history (batch) WHERE batch NOT NULL;
CREATE INDEX history_failed ON history (position) WHERE failed;
CREATE INDEX history_failed_by_cluster ON history (cluster) WHERE failed;
"""

# Texts from users are msgpack, like ads and records, because they need not be UTF-8.
# `spans` holds the job ranges, with their pending events in `owed`. `intents` holds the bulk actions.
# A row of history whose ad has no ProcId is a job that was never materialized. Its template gives the rest.
# X'90' is an empty list in msgpack.
SCHEMA = f"""
CREATE TABLE queue (identity TEXT NOT NULL, next_cluster INTEGER NOT NULL, next_serial INTEGER NOT NULL);
INSERT INTO queue VALUES (lower(hex(randomblob(4))), 1, 1);
CREATE TABLE clusters (id INTEGER PRIMARY KEY, key BLOB NOT NULL, parent INTEGER, ad BLOB NOT NULL);
CREATE TABLE jobs (
    cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
    status INTEGER NOT NULL CHECK (status IN ({", ".join(str(status.value) for status in JobStatus)})),
    version INTEGER NOT NULL, ad BLOB NOT NULL, run BLOB,
    PRIMARY KEY (cluster, proc)
) WITHOUT ROWID;
CREATE TABLE templates (
    cluster INTEGER NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL, schedd TEXT NOT NULL,
    record BLOB NOT NULL, rules BLOB NOT NULL DEFAULT X'90',
    PRIMARY KEY (cluster, first)
);
CREATE TABLE spans (
    cluster INTEGER NOT NULL, stop INTEGER NOT NULL, first INTEGER NOT NULL, status INTEGER NOT NULL,
    version INTEGER NOT NULL, is_leaving INTEGER NOT NULL, ad BLOB NOT NULL, owed BLOB NOT NULL,
    PRIMARY KEY (cluster, stop)
) WITHOUT ROWID;
CREATE TABLE history (
    position INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, ad BLOB NOT NULL,
    never_ran INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX history_by_id ON history (cluster, proc);
CREATE INDEX history_by_cluster ON history (cluster);
CREATE INDEX history_never_ran ON history (position) WHERE never_ran = 1;
CREATE TABLE submissions (key BLOB PRIMARY KEY, parent INTEGER, at REAL NOT NULL, record BLOB NOT NULL)
    WITHOUT ROWID;
CREATE INDEX submissions_by_parent ON submissions (parent, at);
CREATE TABLE outcomes (
    parent INTEGER NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (parent, cluster, proc)
) WITHOUT ROWID;
CREATE TABLE bundles (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE log_chunks (serial INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE intents (serial INTEGER PRIMARY KEY, command BLOB NOT NULL, jobs BLOB NOT NULL);
CREATE TABLE intent_progress (serial INTEGER PRIMARY KEY, applied INTEGER NOT NULL);
{NEW_IN_4}
"""

# Each script leads from the format that is its key to the next one. `bundle_old_runs` and
# `build_batches` follow the last.
MIGRATIONS = {
    2: """
ALTER TABLE templates ADD COLUMN rules BLOB NOT NULL DEFAULT X'90';
ALTER TABLE history ADD COLUMN never_ran INTEGER NOT NULL DEFAULT 0;
CREATE INDEX history_never_ran ON history (position) WHERE never_ran = 1;
CREATE TABLE bundles (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
""",
    3: f"DROP TABLE IF EXISTS unsuccessful; {NEW_IN_4}",
}


def bundle_old_runs(db: sqlite3.Connection) -> None:
    """Make each run of format 2 a bundle of one, and turn its two flags into its state."""
    for cluster, proc, stored in db.execute(
        "SELECT cluster, proc, run FROM jobs WHERE run NOT NULL"
    ).fetchall():
        # A damaged run is left as it is, and its job is set aside when it is loaded.
        with suppress(KeyError, AttributeError, *UNREADABLE):
            run = unpack(stored)
            run["slot"] = run.pop("waits_on", "")
            state = RunState.ASSIGNED if run["slot"] else RunState.STARTING
            state = RunState.RUNNING if run.pop("has_started", False) else state
            run["state"] = state.after(RunEvent.TOLD_TO_STOP) if run.get("stop") else state
            bundle = {
                key: run.pop(key) for key in ("executor", "ticket", "lease_s", "slot", "resources", "limits")
            }
            run["bundle"] = name = run["name"]
            bundle |= {"name": name, "claim": "", "sent_at": 0.0}
            db.execute("REPLACE INTO bundles VALUES (?, ?)", (name, pack(bundle)))
            db.execute("UPDATE jobs SET run = ? WHERE cluster = ? AND proc = ?", (pack(run), cluster, proc))
