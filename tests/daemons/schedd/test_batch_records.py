"""The schedd's one count of each batch, and the queries that read it."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.nodes import format_differences
from pybatchd.common.job.outcome import JobState
from pybatchd.common.protocol.messages.batches import (
    FindBatches,
    GetBatches,
    QueryRows,
    QueryStates,
    QueryUsage,
    SummarizeBatch,
)
from pybatchd.common.protocol.messages.claims import ClaimClosed, ClaimGranted, WatchDemand, node_kind_id
from pybatchd.common.protocol.messages.queue import (
    Action,
    EditJobs,
    NewCluster,
    ReserveClusters,
    Selection,
    Submit,
)
from pybatchd.common.protocol.messages.runs import BundlesHere, RunEnded, RunOutcome, RunStarted, RunUsage
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.messages.shadow import Notified, Notify
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.schedd.store.batches import BatchTables
from support.schedd import JOB, SLOT, ModelSchedd, client, runs_in

HOUR = 3600
MANAGER = {"JobUniverse": 7, "DAG_NodesTotal": 1, "JobStatus": 5}


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path, "MAX_HISTORY_JOBS = 2\nNOTIFY_HOOK = /bin/true")


def start(schedd, **slot):
    """Start the next job on a host of its own."""
    name = f"host{len(schedd.sent_runs())}"
    startd = schedd.connect(Role.STARTD, name)
    ad = ClassAd(SLOT | {"Name": f"slot1@{name}"} | slot)
    (run,) = runs_in(schedd.tell(startd, BundlesHere([]), ClaimGranted(name, name, "alice@lab", "", ad)))
    schedd.tell(startd, RunStarted(run.run, schedd.time, 1))
    return startd, run


def finish(schedd, *codes, seconds=1, **fields):
    """Run that many jobs side by side, and let them exit with these codes."""
    started = [start(schedd) for _ in codes]
    schedd.time += seconds
    for (startd, run), code in zip(started, codes, strict=True):
        ended = RunEnded(run.run, RunOutcome.EXITED, schedd.time, exit_code=code, **fields)
        schedd.tell(startd, ClaimClosed(run.claim), ended)


def rerun(schedd, cluster, *procs):
    new = schedd.ask(schedd.alice, ReserveClusters(1)).first
    jobs = [ClassAd({"RerunOfProc": proc}) for proc in procs]
    schedd.ask(
        schedd.alice,
        Submit(f"key-{new}", [NewCluster(new, ClassAd(JOB | {"RerunOfCluster": cluster}), jobs)]),
    )


def batch(schedd, cluster=1):
    (found,) = schedd.ask(schedd.alice, GetBatches([cluster])).batches
    return found


def failures(schedd, by=None):
    groups = schedd.ask(by or schedd.alice, SummarizeBatch(1)).failures
    return [(each.cause, each.jobs, each.example, each.last_error) for each in groups]


def test_counts_and_causes_outlive_the_jobs_and_a_restart(schedd):
    schedd.submit(6)
    finish(schedd, 0, 3, 3, 7, 0, stderr_tail="first\nno such frame\n")
    assert (batch(schedd).counts, batch(schedd).result) == ({"succeeded": 2, "failed": 3, "idle": 1}, "")

    schedd.act(Action.REMOVE, "1.5")
    schedd.restart()

    assert (batch(schedd).counts, batch(schedd).result) == (
        {"succeeded": 2, "failed": 3, "removed": 1},
        "failed",
    )
    assert failures(schedd)[:2] == [
        ("exit code 3", 2, "1.1", "no such frame"),
        ("exit code 7", 1, "1.3", "no such frame"),
    ]
    assert failures(schedd, by=client("bob"))[0] == ("exit code 3", 2, "1.1", "")


def test_a_job_that_stays_in_the_queue_is_counted_once_and_by_its_exit(schedd):
    schedd.submit(LeaveJobInQueue=Expr("JobStatus == 4"))
    finish(schedd, 0)
    schedd.restart()
    schedd.act(Action.REMOVE, "1")
    assert (batch(schedd).counts, batch(schedd).result) == ({"succeeded": 1}, "succeeded")


def test_a_name_joins_one_users_clusters_only_until_their_batch_has_ended(schedd):
    schedd.submit(2, JobBatchName="Night")
    finish(schedd, 0)
    schedd.submit(JobBatchName="Night")
    finish(schedd, 0, 1)
    schedd.submit(JobBatchName="Night")
    schedd.submit(JobBatchName="Night", by=client("bob"))

    assert [batch(schedd, cluster).id for cluster in (1, 2, 3, 4)] == [1, 1, 3, 4]
    assert batch(schedd, 2).counts == {"succeeded": 2, "failed": 1}


def test_batches_are_searched_by_name_owner_date_and_end_in_pages(schedd):
    for name in ("shot 100%", "Shot_2", "caf\udce9", "sweep"):
        schedd.submit(JobBatchName=name)
        schedd.time += 100
    schedd.submit(JobBatchName="shot", by=client("bob"))
    schedd.act(Action.REMOVE, "2")
    schedd.time += 100
    schedd.act(Action.REMOVE, "1")
    schedd.ask(schedd.alice, EditJobs(Selection(["4"]), ClassAd({"JobBatchName": "renamed"})))

    def found(**conditions):
        ids, cursor = [], None
        while (page := schedd.ask(schedd.alice, FindBatches(limit=2, cursor=cursor, **conditions))).next:
            ids, cursor = ids + [each.id for each in page.batches], page.next
        return ids + [each.id for each in page.batches]

    assert found() == [5, 4, 3, 2, 1]
    assert (found(name="SHOT"), found(name="%"), found(name="renamed")) == ([5, 2, 1], [1], [4])
    assert (found(owner="bob"), found(has_ended=True), found(has_ended=False)) == ([5], [1, 2], [5, 4, 3])
    assert found(since=schedd.time - 50, until=schedd.time - 250) == [3, 1]


def test_each_row_counts_by_its_latest_rerun(schedd):
    schedd.submit(3)
    finish(schedd, 1, 0, 1)
    rerun(schedd, 1, 0, 2)
    assert (batch(schedd).counts, batch(schedd).result) == ({"succeeded": 1, "idle": 2}, "")

    finish(schedd, 0, 5)
    assert (batch(schedd, 2).id, failures(schedd)) == (1, [("exit code 5", 1, "2.1", "")])
    (failed,) = schedd.ask(schedd.alice, QueryRows(1, ["failed"])).jobs
    assert (failed["ClusterId"], failed["ProcId"]) == (2, 1)

    rerun(schedd, 1, 2)
    finish(schedd, 0)
    assert (batch(schedd).counts, batch(schedd).result, batch(schedd).reruns) == (
        {"succeeded": 3},
        "succeeded",
        3,
    )


def test_many_clusters_of_a_batch_are_described_with_their_reruns_in_linear_time(schedd, monkeypatch):
    clusters = list(range(1, 21))
    for _ in clusters:
        schedd.submit(JobBatchName="sweep")
    schedd.act(Action.REMOVE, *map(str, clusters))
    for cluster in clusters:
        rerun(schedd, cluster, 0)
    reads, read = [], BatchTables.cluster
    monkeypatch.setattr(BatchTables, "cluster", lambda tables, each: reads.append(each) or read(tables, each))

    found = schedd.ask(schedd.alice, GetBatches(clusters, each_alone=True)).batches
    assert [(each.counts, each.queued_clusters) for each in found] == [
        ({"idle": 1}, [cluster + 20]) for cluster in clusters
    ]
    assert len(reads) <= 5 * len(clusters)


def test_a_failed_job_keeps_its_ad_while_history_has_others_of_its_cluster(schedd):
    schedd.submit(5, Note="kept")
    finish(schedd, 4, 0, 0, 0, 0)
    rows = schedd.ask(schedd.alice, QueryRows(1, stop=2)).jobs
    assert [(row.get("Note"), row.get("IsDropped")) for row in rows] == [("kept", None), (None, True)]


def test_a_nodes_retry_replaces_its_earlier_attempt_and_scripts_are_no_rows(schedd):
    schedd.submit(**MANAGER)
    for code in (1, 0):
        schedd.submit(2, parent=1, DAGNodeName="a")
        finish(schedd, code, 0)
    schedd.submit(parent=1, DAGNodeName="a", DAGScript="POST")

    dag = batch(schedd, 3)
    assert (dag.id, dag.counts, dag.queued_clusters, failures(schedd)[1:]) == (1, {"succeeded": 2}, [1], [])


def test_the_states_of_all_rows_include_queued_jobs_and_reruns(schedd):
    schedd.submit(2000)
    finish(schedd, 0, 1, 1)
    schedd.act(Action.REMOVE, "1.899-900")
    schedd.act(Action.HOLD, "1.1999")
    start(schedd)
    rerun(schedd, 1, 2)

    (part,) = schedd.ask(schedd.alice, QueryStates(2)).clusters
    states = {proc: list(JobState)[code] for proc, code in enumerate(part.states)}
    assert len(states) == 2000
    assert {proc: state for proc, state in states.items() if state != "idle"} == {
        0: "succeeded",
        1: "failed",
        3: "running",
        899: "removed",
        900: "removed",
        1999: "held",
    }


def test_the_summary_measures_the_jobs_and_names_the_request_that_would_have_done(schedd):
    schedd.submit(3)
    for seconds, megabytes in ((10, 20), (20, 90), (90, 30)):
        finish(
            schedd,
            0,
            seconds=seconds,
            usage=RunUsage(user_cpu_s=1.5 * seconds, peak_memory_kib=megabytes * 1024),
        )

    summary = schedd.ask(schedd.alice, SummarizeBatch(1))
    run, memory = summary.measures["run_s"], summary.measures["memory_mb"]
    assert (run.least, run.quantile(0.5), run.most, run.total, memory.most) == (10, 20, 90, 120, 90)
    assert (summary.enough_cpus, summary.enough_memory_mb) == (2, 112)


def test_usage_is_spread_over_the_hours_of_a_run_and_includes_it_while_it_runs(schedd):
    def usage(**span):
        rows = schedd.ask(schedd.alice, QueryUsage(**span)).usage
        return [
            (each.project, each.core_s / HOUR, each.gpu_s / HOUR, each.memory_mb_s / HOUR) for each in rows
        ]

    began = schedd.time
    schedd.submit(ProjectName="mars", RequestCpus=4, RequestGPUs=1, JobLeaseDuration=10 * HOUR)
    startd, run = start(schedd, Cpus=4, GPUs=1, MachineResources="GPUs")
    schedd.time += 1.5 * HOUR
    assert usage() == [("mars", 6, 1.5, 192)]

    schedd.tell(startd, RunEnded(run.run, RunOutcome.EXITED, schedd.time, exit_code=0))
    schedd.restart()
    assert usage(period_hours=1) == [("mars", 4, 1, 128), ("mars", 2, 0.5, 64)]
    assert (usage(since=began + HOUR), usage(until=began)) == ([("mars", 2, 0.5, 64)], [])


def test_a_running_parallel_job_is_charged_for_each_node_as_it_will_be_once_it_has_ended(schedd):
    def core_hours():
        return [each.core_s / HOUR for each in schedd.ask(schedd.alice, QueryUsage()).usage]

    nodes = format_differences([{"RequestCpus": 1}, {"RequestCpus": 4}])
    schedd.submit(JobUniverse=11, MaxHosts=2, NodeAttributes=nodes, JobLeaseDuration=10 * HOUR)
    (demand,) = schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    startd, grants = schedd.connect(Role.STARTD), []
    for kind, cpus in enumerate((1, 4)):
        matched = node_kind_id(demand.autoclusters[0].id, kind)
        grants.append(ClaimGranted(f"c{kind}", "epoch", "alice@lab", matched, ClassAd(SLOT | {"Cpus": cpus})))
    runs = runs_in(schedd.tell(startd, BundlesHere([]), *grants))
    schedd.tell(startd, *(RunStarted(each.run, schedd.time, 1) for each in runs))
    schedd.time += HOUR
    assert core_hours() == [5]

    schedd.tell(startd, *(RunEnded(each.run, RunOutcome.EXITED, schedd.time, exit_code=0) for each in runs))
    assert core_hours() == [5]


def test_old_batches_are_dropped_as_fast_as_new_ones_end(schedd, monkeypatch):
    monkeypatch.setattr("pybatchd.daemons.schedd.store.batches._ALWAYS_KEPT", 3)
    clusters = [schedd.submit().clusters[0].id for _ in range(20)]
    schedd.act(Action.REMOVE, *map(str, clusters))
    assert [each.id for each in schedd.ask(schedd.alice, GetBatches(clusters)).batches] == [18, 19, 20]


def test_a_batch_sends_one_message_which_is_kept_and_tried_until_it_is_delivered(schedd):
    schedd.submit(3, JobNotification=5)
    finish(schedd, 0, 2, 0)
    schedd.restart()
    shadow = schedd.connect(Role.SHADOW, dialled="shadow")
    (notice,) = schedd.sent(Notify)
    assert notice.subject == "[pybatchd] Batch 1: failed" and "3: 2 succeeded, 1 failed" in notice.text

    assert schedd.tell(shadow, Notified(notice.serial, False, ["MAIL"])) == []
    schedd.time += 2
    assert [each.served for each in schedd.tell(shadow)] == [["MAIL"]]

    schedd.tell(shadow, Notified(notice.serial, True, []))
    schedd.restart()
    schedd.connect(Role.SHADOW, dialled="shadow")
    assert len(schedd.sent(Notify)) == 2


@pytest.mark.parametrize("number", [-1, 2**64 - 1])
def test_numbers_out_of_range_are_answered(schedd, number):
    schedd.submit()
    for query in (SummarizeBatch(number), QueryRows(number), QueryStates(number), QueryStates(1, "x")):
        assert isinstance(schedd.ask(schedd.alice, query), Refusal)
    for query in (
        FindBatches(cursor=number, limit=number),
        QueryRows(1, ["failed"], number, number, limit=number),
        QueryUsage(number, number, number),
        GetBatches([number]),
    ):
        assert not isinstance(schedd.ask(schedd.alice, query), Refusal)
    assert schedd.logged("step_failed") == []
