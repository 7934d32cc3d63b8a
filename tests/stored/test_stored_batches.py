"""A queue of format 2 gets batch records and usage from the jobs that it holds."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pybatchd.common.job.outcome import state_of
from pybatchd.common.protocol.frames import pack
from pybatchd.common.protocol.messages.batches import FindBatches, GetBatches, QueryUsage
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from support.schedd import ModelSchedd

CENTRAL_QUEUE = Path(__file__).parent / "format-2" / "central" / "state" / "queue.sql"
BUSY_QUEUE = Path(__file__).parent / "format-2" / "busy" / "state" / "queue.sql"


def old_queue(folder, script):
    (folder / "state").mkdir()
    database = sqlite3.connect(folder / "state" / "queue.sqlite", isolation_level=None)
    database.executescript(script.read_text(encoding="utf-8"))
    return closing(database)


@pytest.mark.parametrize("script", [CENTRAL_QUEUE, BUSY_QUEUE], ids=["central", "busy"])
def test_every_stored_job_is_counted_in_its_cluster(tmp_path, script):
    with old_queue(tmp_path, script):
        schedd = ModelSchedd(tmp_path)
    schedd.step()

    jobs = schedd.jobs() + schedd.jobs(history=True)
    clusters = {job["ClusterId"] for job in jobs}
    records = schedd.ask(schedd.alice, GetBatches(list(clusters), each_alone=True)).batches
    assert {record.id for record in records} == clusters
    for record in records:
        states = [state_of(job).value for job in jobs if job["ClusterId"] == record.id]
        assert record.manager or record.counts == {state: states.count(state) for state in states}
    assert all(job["BatchNumber"] == job["DAGManJobId"] for job in jobs if "DAGManJobId" in job)
    failed = schedd.ask(schedd.alice, QueryJobs(Selection(), history=True, only_failed=True)).jobs
    assert [job["ClusterId"] for job in failed] == ([2] if script is BUSY_QUEUE else [])


def test_a_name_that_was_used_again_gives_two_batches_and_dropped_jobs_are_unknown(tmp_path):
    with old_queue(tmp_path, BUSY_QUEUE) as database:
        for cluster, submitted, size in ((20, 0, 2), (21, 50, 1), (22, 9000, 3)):
            shared = {"ClusterId": cluster, "User": "ann@lab", "Owner": "ann", "JobBatchName": "night"}
            shared |= {"QDate": 1_700_000_000 + submitted, "TotalSubmitProcs": size, "ProjectName": "mars"}
            database.execute("INSERT INTO clusters VALUES (?, ?, NULL, ?)", (cluster, pack(""), pack(shared)))
            for proc in range(min(size, 2)):
                job = {"ProcId": proc, "JobStatus": 4, "ExitCode": 0, "RemoteWallClockTime": 1800.0}
                job |= {"EnteredCurrentStatus": shared["QDate"] + 1800, "CpusProvisioned": 2}
                database.execute("INSERT INTO history VALUES (NULL, ?, ?, ?)", (cluster, proc, pack(job)))
    schedd = ModelSchedd(tmp_path)

    batches = schedd.ask(schedd.alice, FindBatches("night")).batches
    assert [(each.id, each.counts, each.result) for each in batches] == [
        (22, {"succeeded": 2, "unknown": 1}, "unknown"),
        (20, {"succeeded": 3}, "succeeded"),
    ]
    (usage,) = (each for each in schedd.ask(schedd.alice, QueryUsage()).usage if each.project == "mars")
    assert (usage.user, usage.core_s) == ("ann@lab", 5 * 3600)
