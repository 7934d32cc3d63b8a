import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.claims import (
    ClaimClosed,
    ClaimGranted,
    MatchAnswer,
    Recall,
    ReleaseClaim,
    Schedds,
)
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    FreezeRun,
    LeasesRenewed,
    RenewLeases,
    RunOutcome,
    RunsEnded,
    StartBundle,
    StopRun,
)
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import WindDownChanged

COLLECTOR, SCHEDD, STARTER = Role.COLLECTOR, Role.SCHEDD, Role.STARTER


def kinds(messages):
    return [type(message) for message in messages]


def test_a_match_carves_a_slot_and_the_ads_go_out_before_the_answer(bench):
    machine = bench()
    machine.told(COLLECTOR)
    match = machine.match(RequestCpus=3)
    assert kinds(machine.told(COLLECTOR)) == [UpdateAds, MatchAnswer]
    (grant,) = machine.told(SCHEDD, ClaimGranted)
    expected = [3, 128, "slot1@host", match, "ann@host"]
    assert [
        grant.slot[name] for name in ("Cpus", "Memory", "ParentSlot", "MatchId", "RemoteUser")
    ] == expected
    assert machine.ads["slot1"]["Cpus"] == 1

    machine.hear(SCHEDD, ReleaseClaim(grant.claim))
    assert (list(machine.ads), machine.ads["slot1"]["Cpus"]) == (["slot1"], 4)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"RequestCpus": 5}, "less than"),
        ({"RequestMemory": "lots"}, "not a number"),
        ({"RequestDisk": -1}, "negative"),
        ({"Requirements": Expr("1 / 0")}, "Requirements"),
        ({"Requirements": Expr("TARGET.Cpus > 2")}, "only what the job requests"),
        ({"Banned": True}, "START"),
        ({"slot": "slot9"}, "no such"),
    ],
)
def test_a_bad_match_is_refused_and_takes_no_resources(bench, job, reason):
    machine = bench("START = TARGET.Banned =!= true")
    assert reason in machine.answer(machine.match(**job))
    assert (list(machine.ads), machine.ads["slot1"]["Cpus"]) == (["slot1"], 4)
    assert machine.claim()


def test_a_match_waits_a_few_seconds_for_the_connection_to_its_schedd(bench):
    machine = bench()
    machine.disconnect(SCHEDD)
    hopeless = machine.match()
    machine.wait(6)
    lucky = machine.match()
    machine.connect(SCHEDD)
    assert (machine.answer(hopeless), machine.answer(lucky)) == ("its schedd cannot be reached", "")


def test_jobs_on_a_reused_claim_cause_no_ads_or_log_lines_of_their_own(bench):
    machine = bench()
    claim = machine.claim()
    machine.told(COLLECTOR)
    machine.logs.clear()
    for _ in range(200):
        run = machine.run(claim)
        machine.wait(0.01)
        machine.end(run)
        machine.hear(SCHEDD, ForgetBundles([run]))
    assert len(machine.told(COLLECTOR, UpdateAds)) <= 3
    assert machine.logs == []
    assert machine.core.is_quiet()
    assert machine.slot_state() == "Claimed/Idle"
    assert "JobStart" not in machine.ads["slot1_1"]


@pytest.mark.parametrize("job", [{"Banned": True}, {"RequestCpus": 2}])
def test_each_job_on_a_claim_is_checked(bench, job):
    machine = bench("START = TARGET.Banned =!= true")
    machine.offer(machine.claim(), **job)
    closed, ended = machine.told(SCHEDD)
    assert (type(closed), ended.ended[0].outcome) == (ClaimClosed, RunOutcome.REFUSED)
    assert machine.told(STARTER, StartBundle) == []


def test_a_job_with_a_sandbox_gets_the_whole_slot_ad_and_its_request_keeps_its_meaning(bench):
    machine = bench()
    job = ClassAd({"RequestMemory": Expr("MemoryUsage ?: 100")})
    machine.send_bundle("run", machine.claim(), {"run": "1.0"}, transfer=True, job=job.stored)
    slot = machine.starts["run"].slot
    assert (slot["TotalCpus"], job.evaluate("RequestMemory", slot)) == (4, 100)


def test_a_repeated_start_runs_once_and_a_second_job_is_refused(bench):
    machine = bench()
    claim = machine.claim()
    run = machine.run(claim)
    machine.hear(SCHEDD, machine.starts[run])
    second = machine.offer(claim)
    assert machine.told(STARTER) == []
    assert [(m.run, m.outcome) for m in machine.results()] == [(second, RunOutcome.REFUSED)]


@pytest.mark.parametrize("cause", ["recall", "worklife", "release"])
def test_a_claim_that_takes_no_more_jobs_closes_before_its_last_result(bench, cause):
    machine = bench("CLAIM_WORKLIFE = 50")
    claim = machine.claim()
    run = machine.run(claim)
    if cause == "worklife":
        machine.wait(60)
    else:
        order = Recall("host", ["slot1_1@host"]) if cause == "recall" else ReleaseClaim(claim)
        machine.hear(COLLECTOR if cause == "recall" else SCHEDD, order)
        assert machine.ads["slot1_1"]["Recalled"]
    assert machine.slot_state() == "Claimed/Busy"
    machine.end(run)
    assert kinds(machine.told(SCHEDD))[-2:] == [ClaimClosed, RunsEnded]


def test_a_worklife_of_zero_allows_one_job(bench):
    machine = bench("CLAIM_WORKLIFE = 0")
    machine.end(machine.run())
    assert machine.slot_state() is None


def test_an_idle_claim_ends_after_its_idle_time_or_when_its_schedd_disconnects(bench):
    machine = bench("MAX_CLAIM_IDLE_TIME = 7")
    machine.claim()
    machine.wait(5)
    assert machine.slot_state() == "Claimed/Idle"
    assert machine.slot_state() is None

    machine.claim()
    machine.disconnect(SCHEDD)
    assert list(machine.ads) == ["slot1"]


def test_a_result_is_repeated_until_the_schedd_has_it(bench):
    machine = bench()
    run = machine.run()
    machine.disconnect(SCHEDD)
    machine.end(run)
    machine.told(SCHEDD)
    machine.connect(SCHEDD)
    listing, *reports = machine.told(SCHEDD)
    assert (listing, kinds(reports)) == (BundlesHere([run]), [RunsEnded, RenewLeases])
    assert not machine.core.is_quiet()

    machine.hear(SCHEDD, ForgetBundles([run]))
    assert machine.told(STARTER) == [ForgetBundles([run])]
    assert machine.core.is_quiet()


def test_a_live_run_that_its_schedd_forgets_is_killed_first(bench):
    machine = bench()
    run = machine.run()
    machine.hear(SCHEDD, ForgetBundles([run]))
    assert [order.grace_s for order in machine.told(STARTER)] == [0]
    machine.end(run, RunOutcome.STOPPED)
    assert machine.told(STARTER) == [ForgetBundles([run])]


def test_a_lease_counts_from_the_sending_of_its_last_answered_renewal(bench):
    machine = bench()
    run = machine.run(lease_s=60)
    machine.wait(20)
    renewal = RenewLeases(machine.time, [run])
    machine.hear(STARTER, renewal)
    heartbeat = RenewLeases(machine.time - 5, [])
    assert machine.told(SCHEDD, RenewLeases) == [heartbeat, renewal]
    machine.wait(10)
    machine.hear(SCHEDD, LeasesRenewed(renewal.sent_at, [run]))
    machine.wait(49)
    assert machine.told(STARTER) == [LeasesRenewed(renewal.sent_at, [run])]

    machine.wait(1)
    assert [order.grace_s for order in machine.told(STARTER, StopRun)] == [0]
    machine.end(run, RunOutcome.STOPPED)
    assert machine.results()[0].outcome is RunOutcome.LOST


def test_runs_that_a_new_starter_lacks_are_lost(bench):
    machine = bench()
    machine.run()
    machine.disconnect(STARTER)
    assert machine.ads["slot1"]["Requirements"] is False
    machine.starts.clear()
    machine.connect(STARTER)
    assert machine.results()[0].outcome is RunOutcome.LOST
    assert machine.run()


def test_a_new_startd_advertises_nothing_until_it_has_rebuilt_its_claims(bench):
    machine = bench("MACHINE_RESOURCE_GPUs = a b")
    claim = machine.claim(RequestCpus=3, RequestGPUs=1)
    finished = machine.run(claim)
    machine.end(finished)
    machine.wait(1)
    running = machine.run(claim)
    machine.wait(10)
    before = machine.ads["slot1_1"]

    machine.boot(peers=[COLLECTOR])
    machine.hear(COLLECTOR, Schedds({"schedd": "<127.0.0.1:1>"}))
    assert (machine.told(COLLECTOR), machine.dialled) == ([], frozenset())
    machine.connect(STARTER)
    assert (machine.ads["slot1"]["Cpus"], machine.dialled) == (1, {"<127.0.0.1:1>"})
    for name in ("Cpus", "AssignedGPUs", "Activity", "JobStart", "MatchId", "RemoteUser"):
        assert machine.ads["slot1_1"][name] == before[name]

    machine.end(finished)
    assert machine.slot_state() == "Claimed/Busy"
    machine.connect(SCHEDD)
    assert set(machine.told(SCHEDD, BundlesHere)[0].bundles) == {finished, running}
    machine.end(running)
    assert machine.ads["slot1"]["Cpus"] == 4


def test_a_new_startd_with_another_layout_keeps_the_running_jobs(bench):
    machine = bench("NUM_SLOTS = 2")
    run = machine.run(machine.claim("slot2"))
    machine.reconfigure("")
    machine.boot()
    assert (machine.slot_state("slot2"), machine.told(STARTER, StopRun)) == ("Claimed/Busy", [])
    machine.end(run)
    assert machine.claim(RequestCpus=4)


def test_a_new_startd_keeps_the_suspensions_and_evictions_of_the_old_one(bench):
    machine = bench("PREEMPT = TARGET.Doomed =?= true && Hot =?= true\nMachineMaxVacateTime = 100")
    paused, stopping = machine.run(), machine.run(Doomed=True)
    machine.hear(SCHEDD, FreezeRun(paused, True))
    machine.probe(Hot=True)
    machine.wait(40)

    machine.boot()
    orders = {order.run: order for order in machine.told(STARTER)}
    assert (orders[paused], orders[stopping].grace_s) == (FreezeRun(paused, True), 60)
    machine.wait(20)
    assert (machine.slot_state("slot1_1"), machine.slot_state("slot1_2")) == (
        "Claimed/Suspended",
        "Preempting/Vacating",
    )


def test_a_restarted_collector_or_a_bad_address_cuts_no_schedd_off(bench):
    machine = bench()
    machine.hear(COLLECTOR, Schedds({"schedd": "<127.0.0.1:1>"}))
    machine.hear(COLLECTOR, Schedds({"odd": "nonsense"}))
    assert machine.dialled == {"<127.0.0.1:1>"}
    machine.disconnect(SCHEDD)
    assert machine.dialled == frozenset()


def test_winding_down_starts_nothing_and_then_evicts(bench):
    machine = bench("MaxJobRetirementTime = 9999")
    machine.run()
    machine.feed(WindDownChanged(WindDown.PEACEFUL, 0))
    assert machine.answer(machine.match()) == "the pool is stopping"
    assert machine.slot_state() == "Claimed/Busy"
    for grace_s in (30, 5):
        machine.feed(WindDownChanged(WindDown.EVICT, grace_s))
        assert [order.grace_s for order in machine.told(STARTER, StopRun)] == [grace_s]


def test_all_ads_are_refreshed_at_the_update_interval_and_outlive_it(bench):
    machine = bench()
    machine.told(COLLECTOR)
    machine.reconfigure("UPDATE_INTERVAL = 300")
    assert [update.lifetime_s for update in machine.told(COLLECTOR, UpdateAds)] == [1200]
    machine.wait(299)
    assert machine.told(COLLECTOR, UpdateAds) == []
    machine.wait(2)
    assert [update.complete for update in machine.told(COLLECTOR, UpdateAds)] == [True]
