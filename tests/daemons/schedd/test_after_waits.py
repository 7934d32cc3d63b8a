"""Waits for many earlier clusters."""

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.schedd.lifecycle import after
from support.schedd import ModelSchedd

CLUSTERS = range(1, 21)


def waiting_for_all(tmp_path, attribute):
    schedd = ModelSchedd(tmp_path)
    for _ in CLUSTERS:
        schedd.submit()
    for _ in range(2):
        schedd.submit(**{attribute: ",".join(map(str, CLUSTERS))})
    return schedd


def values_in_waiting_jobs(schedd, name):
    return [job.get(name) for job in schedd.jobs(constraint=f"ClusterId > {CLUSTERS[-1]}")]


@pytest.mark.parametrize("order", [CLUSTERS, CLUSTERS[::-1]])
def test_only_the_last_end_wakes_the_jobs_that_wait_for_many_clusters(tmp_path, monkeypatch, order):
    schedd, woken = waiting_for_all(tmp_path, "JobAfterAny"), []
    on_changed = after.AfterWaits.on_changed
    monkeypatch.setattr(
        after.AfterWaits,
        "on_changed",
        lambda waits, job: woken.append(job.id.cluster) or on_changed(waits, job),
    )
    for cluster in order[:-1]:
        schedd.act(Action.REMOVE, str(cluster))
    assert set(woken) == set(order[:-1])
    assert values_in_waiting_jobs(schedd, "JobAfterMet") == [None, None]

    schedd.act(Action.REMOVE, str(order[-1]))
    assert values_in_waiting_jobs(schedd, "JobAfterMet") == [True, True]


def test_one_failure_among_many_awaited_clusters_holds_the_jobs_at_once(tmp_path):
    schedd = waiting_for_all(tmp_path, "JobAfter")
    schedd.act(Action.REMOVE, "7")
    assert values_in_waiting_jobs(schedd, "JobStatus") == [JobStatus.HELD] * 2
