"""A queue of format 2 opens with all that was under way. The fixture was written by that release's schedd."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.messages.queue import WatchChildren
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    StopRun,
)
from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.schedd.store.database import Store
from support.events import events_by_job
from support.schedd import ModelSchedd

BUSY_QUEUE = Path(__file__).parent / "format-2" / "busy" / "state" / "queue.sql"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "queue.sqlite")) as database:
        database.executescript(BUSY_QUEUE.read_text(encoding="utf-8"))
    return tmp_path / "state" / "queue.sqlite"


def run_of(job):
    return f"submit-76003d70#{job}#1"


def by_id(ads):
    return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in ads}


def test_the_flags_of_each_stored_run_become_its_state(path):
    with closing(Store(path)) as store:
        jobs = [job for cluster in store.load().clusters for job in cluster.jobs.values()]

    assert {str(job.id): job.run.state for job in jobs if job.run} == {
        "3.0": RunState.STARTING,
        "4.0": RunState.CANCELLING,
        "5.0": RunState.RUNNING,
        "6.0": RunState.STOPPING,
        "7.2": RunState.ASSIGNED,
        "7.3": RunState.ASSIGNED,
        "7.4": RunState.RECALLING,
    }


def test_stored_runs_go_on_and_their_events_reach_the_log(path, tmp_path):
    schedd = ModelSchedd(tmp_path)
    stopping, prefetched = run_of("6.0"), [run_of(job) for job in ("7.2", "7.3", "7.4")]

    sent = schedd.tell(schedd.connect(Role.STARTD, "d"), BundlesHere([stopping]))
    assert [each.run for each in sent if isinstance(each, StopRun)] == [stopping]
    ended = RunsEnded(stopping, [RunEnded(stopping, RunOutcome.STOPPED, schedd.time)])
    schedd.tell(schedd.connect(Role.STARTD, "d"), BundlesHere([stopping]), ended)
    started = RunStarted(prefetched[0], schedd.time, 1)
    schedd.tell(schedd.connect(Role.STARTD, "e"), BundlesHere(prefetched), started)
    schedd.connect(Role.SHADOW, dialled="shadow")

    job = by_id(schedd.jobs())["7.2"]
    assert (job["JobStatus"], job["RemoteHost"]) == (JobStatus.RUNNING, "slot1@host")
    events = events_by_job("".join(each.text for each in schedd.sent(AppendLog)))
    assert events == {"2.0": [0, 1, 5], "3.0": [0], "4.0": [0], "5.0": [0, 1], "6.0": [0, 1, 4, 12]}


def test_history_submit_keys_outcomes_and_an_unfinished_removal_are_kept(path, tmp_path):
    schedd = ModelSchedd(tmp_path)
    schedd.step()

    history = by_id(schedd.jobs(history=True))
    assert history.keys() == {"2.0", "7.0", "7.1", "8.0", "8.1", "8.2"}
    assert (history["2.0"]["ExitCode"], history["2.0"]["Note"]) == (7, "caf\udce9")
    assert (schedd.submit(key="node").clusters[0].id, schedd.submit().clusters[0].id) == (2, 10)
    (child,) = schedd.ask(schedd.connect(Role.DAGMAN, account="alice"), WatchChildren(1)).children
    assert (child.key, child.exit_code) == ("node", 7)


def test_a_migrated_queue_has_the_same_tables_as_a_new_one(path, tmp_path):
    def layout(file):
        Store(file).close()
        with closing(sqlite3.connect(file)) as database:
            names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
            columns = "PRAGMA table_info({0})", "PRAGMA index_info({0})"
            return {
                name: [database.execute(each.format(name)).fetchall() for each in columns] for name in names
            }

    assert layout(path) == layout(tmp_path / "new.sqlite")


@pytest.mark.parametrize("version", [1, 99])
def test_a_queue_of_an_unknown_format_is_refused_and_left_alone(path, version):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {version}")
    before = path.read_bytes()

    with pytest.raises(UserError, match=f"has format {version}"):
        Store(path)

    assert path.read_bytes() == before
