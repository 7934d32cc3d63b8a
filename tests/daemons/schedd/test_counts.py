"""Totals and summaries, which the schedd keeps up to date instead of looking at every job."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import (
    Action,
    CountJobs,
    EditJobs,
    OwnersJobs,
    QueryJobs,
    Selection,
)
from support.schedd import ModelSchedd, client


def summary(schedd, **selection):
    names = ["ClusterId", "ProcId", "JobStatus", "JobBatchName"]
    page = schedd.ask(schedd.alice, QueryJobs(Selection(**selection), projection=names, summary=True))
    return [(ad["ClusterId"], ad["JobStatus"], ad.integer("JobCount", 1)) for ad in page.jobs]


def test_totals_follow_the_jobs_and_leave_out_a_dags_machinery(tmp_path):
    schedd = ModelSchedd(tmp_path)
    schedd.submit(5)
    schedd.submit(2, by=client("bob"))
    schedd.submit(1, DAGScript="PRE")
    schedd.act(Action.HOLD, "1.1", "1.2")
    schedd.act(Action.REMOVE, "1.0", "1.2")

    expected = [OwnersJobs("alice", 1, 2), OwnersJobs("alice", 5, 1), OwnersJobs("bob", 1, 2)]
    assert schedd.ask(schedd.alice, CountJobs()).counts == expected
    schedd.restart()
    assert schedd.ask(schedd.alice, CountJobs()).counts == expected


def test_a_summary_has_an_ad_for_each_cluster_and_status(tmp_path):
    schedd = ModelSchedd(tmp_path)
    schedd.submit(5)
    schedd.submit(3, by=client("bob"))
    schedd.act(Action.HOLD, "1.1", "1.2")

    assert summary(schedd) == [(1, 1, 3), (1, 5, 2), (2, 1, 3)]
    assert summary(schedd, owners=["bob"]) == summary(schedd, ids=["2"]) == [(2, 1, 3)]
    assert summary(schedd, ids=["1.1"]) == summary(schedd, constraint="ProcId == 1 && JobStatus == 5")

    # Jobs of different batches are never counted together.
    schedd.ask(client("bob"), EditJobs(Selection(["2.1"]), ClassAd({"JobBatchName": "other"})))
    assert summary(schedd, ids=["2"]) == [(2, 1, 1)] * 3


def test_jobs_that_share_attributes_in_memory_keep_their_own_values(tmp_path):
    schedd = ModelSchedd(tmp_path)
    values = [1, True, 1.0, "1", 1]
    for value in values:
        schedd.submit(Value=value)
    schedd.act(Action.REMOVE, "1")
    schedd.restart()

    jobs = schedd.jobs(history=True) + schedd.jobs()
    assert [repr(job["Value"]) for job in jobs] == list(map(repr, values))
