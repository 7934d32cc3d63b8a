"""max_running and a DAG's priority, in the schedd's core."""

import random

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.claims import ClaimGranted, WatchDemand, node_kind_id
from pybatchd.common.protocol.messages.queue import Action, ChildJobs, EditJobs, Selection, WatchChildren
from pybatchd.common.protocol.messages.runs import BundlesHere, RunEnded, RunOutcome, RunsEnded, StartBundle
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role
from support.schedd import SLOT, ModelSchedd

MANAGER = {"JobUniverse": 7, "CleansUpOnRemoval": True}


class Farm:
    """A startd that offers the schedd ten new claims whenever it is asked what runs."""

    def __init__(self, folder):
        self.model = ModelSchedd(folder)
        self.startd = self.model.connect(Role.STARTD)
        self.model.tell(self.startd, BundlesHere([]))
        self.ended, self.claims = set(), 0

    def running(self):
        self.claims += 10
        names = map(str, range(self.claims - 10, self.claims))
        self.model.tell(self.startd, *(ClaimGranted(n, n, "alice@lab", "", ClassAd(SLOT)) for n in names))
        return [run for run in self.model.sent_runs() if run.run not in self.ended]

    def finish(self, run):
        self.ended.add(run.run)
        self.model.time += 1
        ended = RunEnded(run.run, RunOutcome.EXITED, self.model.time, exit_code=0, started_at=1.0)
        self.model.tell(self.startd, ended)

    def edit(self, job, step=0, **changes):
        return self.model.ask(self.model.alice, EditJobs(Selection([job]), ClassAd(changes), step))


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)


def test_a_cap_holds_and_can_be_raised_lowered_and_lifted(farm):
    farm.model.submit(12, JobMaxRunning=3)
    assert [run.job_id for run in farm.running()] == ["1.0", "1.1", "1.2"]
    farm.edit("1", JobMaxRunning=5)
    assert len(farm.running()) == 5
    farm.edit("1", JobMaxRunning=2)
    for left in (4, 3, 2, 2):
        farm.finish(farm.running()[0])
        assert len(farm.running()) == left
    farm.edit("1", JobMaxRunning=-1)
    assert len(farm.running()) == 8


def test_parallel_nodes_that_are_matched_in_one_round_keep_to_their_dags_cap(farm):
    model = farm.model
    model.submit(JobMaxRunning=1, **MANAGER)
    for priority in (1, 2):
        model.submit(parent=1, JobUniverse=11, MaxHosts=1, NodeAttributes="[{}]", JobPrio=priority)
    (demand,) = model.tell(model.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    kinds = [node_kind_id(each.id, 0) for each in demand.autoclusters]
    assert len(kinds) == 2

    model.tell(
        farm.startd, *(ClaimGranted(each, "epoch", "alice@lab", each, ClassAd(SLOT)) for each in kinds)
    )
    assert len(model.sent_runs()) == 1


@pytest.mark.parametrize("clusters", [1, 12])
def test_short_jobs_under_a_cap_go_in_bundles_to_no_more_claims_than_the_cap(farm, clusters):
    for _ in range(clusters):
        farm.model.submit(60 // clusters, JobMaxRunning=2, MaxRunningGroup="calls")
    ended = 0
    while ended < 60:
        farm.running()
        bundles = [each for each in farm.model.sent(StartBundle) if each.bundle not in farm.ended]
        assert 1 <= len({each.claim for each in bundles}) <= 2
        first, now = bundles[0], farm.model.time
        results = [
            RunEnded(run.run, RunOutcome.EXITED, now, exit_code=0, started_at=now) for run in first.runs
        ]
        farm.model.tell(farm.startd, RunsEnded(first.bundle, results))
        farm.ended.add(first.bundle)
        ended += len(results)
    assert len(farm.ended) < 30


def test_a_rerun_is_counted_under_the_cap_of_its_first_cluster(farm):
    farm.model.submit(6, JobMaxRunning=2)
    farm.finish(farm.running()[0])
    farm.model.submit(JobMaxRunning=2, RerunOfCluster=1, RerunOfProc=0)
    while runs := farm.running():
        assert len(runs) <= 2
        farm.finish(runs[0])
    assert len(farm.ended) == 7


def test_a_new_schedd_counts_the_runs_that_it_finds(farm):
    farm.model.submit(5, JobMaxRunning=2)
    farm.running()
    farm.model.restart()
    farm.model.step()
    with pytest.raises(IndexError):
        farm.model.start_one("another")


def test_a_cap_for_part_of_a_cluster_is_refused(farm):
    farm.model.submit(2)
    assert isinstance(farm.edit("1.1", JobMaxRunning=1), Refusal)


def test_a_dags_cap_counts_the_jobs_of_its_sub_dags_and_a_node_that_fits_nowhere_blocks_no_other(farm):
    farm.model.submit(**MANAGER, ExclusiveKey="outer", JobMaxRunning=3)
    farm.model.submit(5, parent=1, Requirements=Expr("TARGET.HasUnicorn"))
    farm.model.submit(parent=1, **MANAGER, ExclusiveKey="inner")
    farm.model.submit(5, parent=3, JobMaxRunning=1)
    farm.model.submit(5, parent=1)
    assert sorted(run.job_id for run in farm.running()) == ["4.0", "5.0", "5.1"]


@pytest.mark.parametrize("seed", range(3))
def test_no_cap_is_passed_whatever_happens_to_the_jobs(farm, seed):
    rng = random.Random(seed)
    farm.model.submit(**MANAGER, ExclusiveKey="dag")
    for cap in (1, 2, -1):
        farm.model.submit(15, parent=1, JobMaxRunning=cap)
    farm.edit("1", JobMaxRunning=4)
    while runs := farm.running():
        clusters = [run.job_id[0] for run in runs]
        assert len(runs) <= 4 and clusters.count("2") <= 1 and clusters.count("3") <= 2
        farm.finish(rng.choice(runs))
        job = f"{rng.randint(2, 4)}.{rng.randrange(15)}"
        if job not in [run.job_id for run in farm.running()]:
            farm.edit(job, step=rng.randint(-2, 2))
            farm.model.act(Action.HOLD, job)
            farm.model.act(Action.RELEASE, job)
    assert len(farm.ended) == 45


def test_a_dags_priority_moves_its_queued_and_later_nodes_and_keeps_their_order(farm):
    farm.model.submit(**MANAGER, ExclusiveKey="outer")
    farm.model.submit(parent=1, JobPrio=2)
    farm.model.submit(parent=1, **MANAGER, ExclusiveKey="inner")
    farm.model.submit(parent=3)
    farm.edit("1", JobPrio=10)
    farm.model.restart()
    farm.edit("1", step=-3)
    farm.model.submit(parent=1, JobPrio=1)
    farm.model.submit(parent=3)
    farm.model.submit(parent=1, **MANAGER, ExclusiveKey="late")
    farm.model.submit(parent=7)
    assert [ad["JobPrio"] for ad in farm.model.jobs()] == [7, 9, 7, 7, 8, 7, 7, 7]


def test_a_dags_manager_is_told_of_an_edited_limit_once(farm):
    model = farm.model
    model.submit(DAG_NodesTotal=1, **MANAGER)
    model.tell(model.connect(Role.DAGMAN, account="alice"), WatchChildren(1, {"DAGMan_MaxJobs": 2}))
    farm.edit("1", DAGMan_MaxJobs=5)
    farm.edit("1", Note="changes no limit")
    assert [each.limits for each in model.sent(ChildJobs)] == [{"DAGMan_MaxJobs": 2}, {"DAGMan_MaxJobs": 5}]
