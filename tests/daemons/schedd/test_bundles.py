"""When the schedd hands a claim many jobs at once, and how requests about those jobs stay exact."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.batches import QueryUsage
from pybatchd.common.protocol.messages.claims import ClaimGranted, Demand, ReleaseClaim, WatchDemand
from pybatchd.common.protocol.messages.queue import (
    Acted,
    Action,
    ActOnJobs,
    EditJobs,
    NewCluster,
    ReserveClusters,
    Selection,
    Submit,
)
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    RecallBundle,
    RunAnnounced,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    RunUsage,
    StartBundle,
    StopRun,
)
from pybatchd.common.protocol.messages.shadow import AppendLog, CheckBundle
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.schedd.scheduling.first_runs import FirstRuns
from support.schedd import JOB, SLOT, ModelSchedd


class Burst:
    """One slot, whose first job has ended. `bundles` are those that the schedd then sent."""

    def __init__(self, folder, jobs=100, took_s=0.01, config="", **attributes):
        self.schedd = ModelSchedd(folder, config)
        self.schedd.submit(jobs, **attributes)
        self.startd, _ = self.schedd.start_one()
        self.schedd.time += took_s
        self.bundles = self.finish(self.schedd.sent(StartBundle)[0])

    def hears(self, *reports):
        return self.schedd.tell(self.startd, *reports)

    def exited(self, runs, code=0):
        now = self.schedd.time
        return [RunEnded(each.run, RunOutcome.EXITED, now, exit_code=code, started_at=now) for each in runs]

    def finish(self, bundle):
        sent = self.hears(RunsEnded(bundle.bundle, self.exited(bundle.runs)))
        return [each for each in sent if isinstance(each, StartBundle)]

    def answer_recall(self):
        """The first bundle's first run has ended and its second has the slot. The others are returned."""
        first, second = self.bundles
        running, now = first.runs[1], self.schedd.time
        self.hears(
            RunsEnded(first.bundle, self.exited(first.runs[:1]), [each.run for each in first.runs[2:]]),
            RunsEnded(second.bundle, [], [each.run for each in second.runs]),
            RunAnnounced(first.bundle, running.run, now),
            RunStarted(running.run, now, 1),
        )
        return running

    def job(self, run):
        jobs = self.schedd.jobs() + self.schedd.jobs(history=True)
        return next(ad for ad in jobs if f"1.{ad['ProcId']}" == run.job_id)


def test_bundles_grow_while_jobs_are_short_and_shrink_as_the_queue_runs_out(tmp_path):
    burst = Burst(tmp_path, took_s=0.001)
    assert [each.after for each in burst.bundles] == ["", burst.bundles[0].bundle]
    while burst.bundles:
        burst.bundles += burst.finish(burst.bundles.pop(0))

    sent = burst.schedd.sent(StartBundle)
    sizes = [len(each.runs) for each in sent]
    assert sizes[:4] == [1, 4, 4, 16] and sizes[-1] < sizes[-2] < max(sizes)
    assert [each.is_announced for each in sent] == [True] + [False] * (len(sent) - 1)
    assert [run.job_id for each in sent for run in each.runs] == [f"1.{proc}" for proc in range(100)]
    assert [name for each in burst.schedd.sent(ForgetBundles) for name in each.bundles] == [
        e.bundle for e in sent
    ]
    assert {ad["NumJobStarts"] for ad in burst.schedd.jobs(history=True)} == {1}


@pytest.mark.parametrize(
    "circumstance", [{"took_s": 0.3}, {"config": "MAX_PREFETCHED_JOBS = 0"}, {"InputFromClient": True}]
)
def test_long_jobs_and_those_that_a_client_feeds_go_out_one_at_a_time(tmp_path, circumstance):
    assert [(len(each.runs), each.is_announced) for each in Burst(tmp_path, **circumstance).bundles] == [
        (1, True)
    ]


def test_a_bundled_job_shows_as_idle_until_its_run_is_announced(tmp_path):
    burst = Burst(tmp_path)
    bundle, run = burst.bundles[0], burst.bundles[0].runs[0]
    sent = bundle.ad_of(run)
    assert (sent["JobStatus"], sent["NumJobMatches"], sent["RemoteHost"]) == (
        JobStatus.RUNNING,
        1,
        "slot1@host",
    )
    assert burst.job(run)["JobStatus"] == JobStatus.IDLE and "RemoteHost" not in burst.job(run)

    burst.hears(RunAnnounced(bundle.bundle, run.run, burst.schedd.time))

    job = burst.job(run)
    assert (job["JobStatus"], job["RemoteHost"], job["NumJobMatches"]) == (JobStatus.RUNNING, "slot1@host", 1)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"JobSuccessExitCode": 3, "ImageSize": 1500, "DiskUsage": 7},
        {"OnExitRemove": Expr("ProcId % 2 == 0 && LastJobStatus == 1 && RemoteUserCpu < 1")},
        {"OnExitHold": Expr("ExitCode == 0 && MemoryUsage > 1"), "PeriodicRemove": Expr("ExitCode == 3")},
    ],
)
def test_the_quick_way_of_recording_first_runs_gives_the_same_ads_and_events(
    tmp_path, monkeypatch, attributes
):
    def outcome(folder):
        burst = Burst(tmp_path / folder, UserLog="log", **attributes)
        schedd = burst.schedd
        schedd.time += 3
        results = [
            {"usage": RunUsage()},
            {"usage": RunUsage(0.004, 0.002, 0, 1200)},
            {"usage": RunUsage(0.004, 0.002, 0, 1200)},
            {"usage": RunUsage(1.6, 0.2, 0, 3000, 12), "input_bytes": 5, "output_bytes": 9},
            {"usage": RunUsage(0.004, 0.003, 0, 1200), "exit_code": 3, "stderr_tail": "oops"},
            {"usage": RunUsage(0.004, 0.002, 0, 1200), "at": schedd.time + 9},
            {"usage": RunUsage(0.004, 0.002, 0, 1200), "started_at": schedd.time - 0.01},
            {"exit_code": None, "exit_signal": 9},
        ]
        common = {
            "outcome": RunOutcome.EXITED,
            "at": schedd.time,
            "started_at": schedd.time - 2,
            "exit_code": 0,
        }
        for bundle in burst.bundles:
            burst.hears(
                RunsEnded(bundle.bundle, [RunEnded(r.run, **common | results.pop(0)) for r in bundle.runs])
            )
        schedd.connect(Role.SHADOW, dialled="shadow")
        counts = schedd.schedd._core._context.statistics.attributes()
        ads = schedd.jobs() + schedd.jobs(history=True)
        for ad in ads:
            ad.pop("FailedRuns")
        return (
            sorted(ads, key=lambda ad: ad["ProcId"]),
            "".join(each.text for each in schedd.sent(AppendLog)),
            counts,
            [round(each.core_s, 6) for each in schedd.ask(schedd.alice, QueryUsage()).usage],
        )

    quick = outcome("quick")
    monkeypatch.setattr(FirstRuns, "_plan_for", lambda *_: None)
    assert quick == outcome("general")


def test_jobs_with_different_requests_share_a_bundle_in_the_order_of_their_ids(tmp_path):
    burst = Burst(tmp_path, jobs=1, took_s=1)
    schedd = burst.schedd
    procs = [ClassAd({"RequestMemory": 100 + proc % 3}) for proc in range(40)]
    cluster = schedd.ask(schedd.alice, ReserveClusters(1)).first
    schedd.ask(schedd.alice, Submit("mixed", [NewCluster(cluster, ClassAd(JOB), procs)]))
    first = schedd.sent(StartBundle)[-1]

    bundle = burst.finish(first)[0]

    assert [run.job_id for run in bundle.runs] == ["2.1", "2.2", "2.3", "2.4"]
    assert [bundle.kinds[run.kind].ad["RequestMemory"] for run in bundle.runs] == [101, 102, 100, 101]


def test_a_claim_holds_a_concurrency_limit_once_for_all_of_its_runs(tmp_path):
    schedd = ModelSchedd(tmp_path)
    schedd.submit(100, ConcurrencyLimits="licence")
    (demand,) = schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    startd = schedd.connect(Role.STARTD)
    grant = ClaimGranted("claim", "epoch-1", "alice@lab", demand.autoclusters[0].id, ClassAd(SLOT))
    (first,) = schedd.tell(startd, BundlesHere([]), grant)
    schedd.tell(startd, RunEnded(first.runs[0].run, RunOutcome.EXITED, schedd.time, exit_code=0))
    assert len(schedd.sent_runs()) == 9 and schedd.sent(Demand)[-1].limits_in_use == {"licence": 1}

    schedd.restart()

    (demand,) = schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    assert demand.limits_in_use == {"licence": 1}


def test_a_returned_job_is_unchanged_and_its_next_run_has_a_new_name(tmp_path):
    burst = Burst(tmp_path)
    first, second = burst.bundles
    before = burst.job(second.runs[0])
    assert burst.hears(RunsEnded(second.bundle, [], [run.run for run in second.runs])) == [
        ForgetBundles([second.bundle])
    ]
    assert burst.job(second.runs[0]) == before

    again = burst.finish(first)[0].runs[0]
    assert again.job_id == second.runs[0].job_id and again.run != second.runs[0].run


@pytest.mark.parametrize("action", [Action.HOLD, Action.REMOVE])
def test_an_action_waits_for_the_recall_and_spares_the_jobs_that_had_ended(tmp_path, action):
    burst = Burst(tmp_path)
    schedd = burst.schedd
    assert schedd.tell(schedd.alice, ActOnJobs(action, Selection(["1"]))) == []
    assert schedd.sent(RecallBundle) == [RecallBundle(each.bundle) for each in burst.bundles]

    running = burst.answer_recall()

    assert schedd.sent(Acted) == [Acted(changed=98)]
    assert [each.run for each in schedd.sent(StopRun)] == [running.run]
    assert burst.job(burst.bundles[0].runs[0])["JobStatus"] == JobStatus.COMPLETED
    assert schedd.sent(StartBundle)[1:] == burst.bundles


def test_history_shows_the_values_that_each_job_ran_with_after_an_edit(tmp_path):
    burst = Burst(tmp_path, Arguments="old")
    burst.schedd.tell(burst.schedd.alice, EditJobs(Selection(["1"]), ClassAd({"Arguments": "new"})))
    running = burst.answer_recall()
    assert burst.job(running)["Arguments"] == "new"

    burst.hears(*burst.exited([running]))

    assert {ad["Arguments"] for ad in burst.schedd.jobs(history=True)} == {"old"}
    assert burst.schedd.sent_runs()[-1].job["Arguments"] == "new"


def test_a_host_that_does_not_answer_a_recall_is_named_and_its_results_still_count(tmp_path):
    burst = Burst(tmp_path)
    answer = burst.schedd.act(Action.HOLD, "1")
    assert answer.changed == 99 and "No answer came from host." in answer.notes[0]

    running = burst.answer_recall()

    assert [each.run for each in burst.schedd.sent(StopRun)] == [running.run]
    statuses = [burst.job(run)["JobStatus"] for run in burst.bundles[0].runs]
    assert statuses == [JobStatus.COMPLETED] + [JobStatus.HELD] * 3


def test_a_bundled_job_that_cannot_start_is_held(tmp_path):
    burst = Burst(tmp_path)
    run, code = burst.bundles[0].runs[0], HoldCode.FAILED_TO_CREATE_PROCESS.value
    burst.hears(RunEnded(run.run, RunOutcome.FAILED, burst.schedd.time, reason="no file", hold_code=code))
    job = burst.job(run)
    assert (job["JobStatus"], job["LastRemoteHost"], job["NumJobStarts"]) == (JobStatus.HELD, "slot1@host", 0)


@pytest.mark.parametrize(("rank", "is_reused"), [(0.0, True), (Expr("TARGET.Memory"), False)])
def test_a_kept_claim_goes_to_the_next_submit_unless_that_ranks_machines(tmp_path, rank, is_reused):
    schedd = Burst(tmp_path, jobs=1).schedd
    schedd.submit(Rank=rank)
    assert (len(schedd.sent_runs()) == 2, not schedd.sent(ReleaseClaim)) == (is_reused, is_reused)


def test_a_bundles_ticket_opens_the_runs_that_are_still_current(tmp_path):
    burst = Burst(tmp_path)
    bundle, other = burst.bundles
    shadow = burst.schedd.connect(Role.SHADOW, dialled="shadow")
    burst.hears(*burst.exited(bundle.runs[:1]))

    (checked,) = burst.schedd.tell(shadow, CheckBundle(bundle.bundle, bundle.ticket, True))
    (refused,) = burst.schedd.tell(shadow, CheckBundle(bundle.bundle, other.ticket, True))

    assert checked.current == [run.run for run in checked.runs] == [run.run for run in bundle.runs[1:]]
    assert (checked.kinds[0].ad["Cmd"], checked.runs[0].own["ProcId"]) == ("/bin/true", 2)
    assert (refused.current, refused.runs) == ([], [])


def test_a_start_that_a_dead_starter_had_journalled_is_counted_and_the_claim_is_released(tmp_path):
    burst = Burst(tmp_path)
    bundle, now = burst.bundles[0], burst.schedd.time
    lost = RunEnded(bundle.runs[0].run, RunOutcome.LOST, now, started_at=now)

    sent = burst.hears(RunsEnded(bundle.bundle, [lost], [run.run for run in bundle.runs[1:]]))

    assert ReleaseClaim("claim") in sent
    assert [burst.job(run)["NumJobStarts"] for run in bundle.runs] == [1, 0, 0, 0]


def test_every_run_of_a_bundle_whose_lease_expires_counts_as_started(tmp_path):
    burst = Burst(tmp_path, JobLeaseDuration=10)
    burst.schedd.time += 20
    burst.schedd.step()
    jobs = [burst.job(run) for bundle in burst.bundles for run in bundle.runs]
    assert [(job["JobStatus"], job["NumJobStarts"]) for job in jobs] == [(JobStatus.IDLE, 1)] * 8
    late = burst.bundles[0].bundle
    assert burst.hears(RunsEnded(late, [])) == [ForgetBundles([late])]


def test_a_restarted_schedd_takes_the_results_of_its_bundles_once(tmp_path):
    burst = Burst(tmp_path)
    burst.schedd.restart()
    burst.startd = burst.schedd.connect(Role.STARTD)
    burst.hears(BundlesHere([each.bundle for each in burst.bundles]))
    for bundle in burst.bundles * 2:
        burst.finish(bundle)
    history = burst.schedd.jobs(history=True)
    assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in history] == [(JobStatus.COMPLETED, 1)] * 9
