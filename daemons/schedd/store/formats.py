"""The tables of the store, as each format changed them."""

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.frames import ProtocolError

# What reading a damaged record raises.
UNREADABLE = (ValueError, TypeError, ProtocolError)

# Texts from users are msgpack, like ads and records, because they need not be UTF-8.
_FORMAT_1 = f"""
CREATE TABLE queue (identity TEXT NOT NULL, next_cluster INTEGER NOT NULL, next_serial INTEGER NOT NULL);
CREATE TABLE clusters (id INTEGER PRIMARY KEY, key BLOB NOT NULL, parent INTEGER, ad BLOB NOT NULL);
CREATE TABLE jobs (
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    status INTEGER NOT NULL CHECK (status IN ({", ".join(str(status.value) for status in JobStatus)})),
    version INTEGER NOT NULL,
    ad BLOB NOT NULL,
    run BLOB,
    PRIMARY KEY (cluster, proc)
) WITHOUT ROWID;
CREATE TABLE history (
    position INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, ad BLOB NOT NULL
);
CREATE INDEX history_by_id ON history (cluster, proc);
CREATE TABLE submissions (key BLOB PRIMARY KEY, parent INTEGER, at REAL NOT NULL, record BLOB NOT NULL)
    WITHOUT ROWID;
CREATE INDEX submissions_by_parent ON submissions (parent, at);
CREATE TABLE outcomes (
    parent INTEGER NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (parent, cluster, proc)
) WITHOUT ROWID;
CREATE TABLE log_chunks (serial INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE intents (serial INTEGER PRIMARY KEY, command BLOB NOT NULL, jobs BLOB NOT NULL);
CREATE TABLE intent_progress (serial INTEGER PRIMARY KEY, applied INTEGER NOT NULL);
"""
# A row of history whose ad has no ProcId is of a job that was never made. Its template gives the rest.
_FORMAT_2 = """
CREATE TABLE templates (
    cluster INTEGER NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL, schedd TEXT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (cluster, first)
);
CREATE TABLE spans (
    cluster INTEGER NOT NULL, stop INTEGER NOT NULL, first INTEGER NOT NULL, status INTEGER NOT NULL,
    version INTEGER NOT NULL, is_leaving INTEGER NOT NULL, ad BLOB NOT NULL, owed BLOB NOT NULL,
    PRIMARY KEY (cluster, stop)
) WITHOUT ROWID;
CREATE INDEX history_by_cluster ON history (cluster);
"""
# X'90' is an empty list in msgpack.
_FORMAT_3 = """
ALTER TABLE templates ADD COLUMN rules BLOB NOT NULL DEFAULT X'90';
ALTER TABLE history ADD COLUMN never_ran INTEGER NOT NULL DEFAULT 0;
CREATE INDEX history_never_ran ON history (position) WHERE never_ran = 1;
CREATE TABLE unsuccessful (cluster INTEGER PRIMARY KEY, failed INTEGER NOT NULL, removed INTEGER NOT NULL);
"""
# Each leads from the format before it.
MIGRATIONS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
FORMAT_VERSION = len(MIGRATIONS)
