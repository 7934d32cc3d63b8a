import pytest

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.protocol.messages.claims import ClaimGranted
from pybatchd.common.protocol.messages.machine import CancelDrain, DrainMachine, DrainSpeed, VacateSlots
from pybatchd.common.protocol.messages.runs import (
    FreezeRun,
    RunOutcome,
    RunUpdate,
    RunUsage,
    StartBundle,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role

CLIENT, COLLECTOR, SCHEDD, STARTER = Role.CLIENT, Role.COLLECTOR, Role.SCHEDD, Role.STARTER
PAUSES = "WANT_SUSPEND = true\nSUSPEND = Hot =?= true\nCONTINUE = !SUSPEND\n"
RANKS = "RANK = TARGET.Worth ?: 0\n"


def graces(machine):
    return [order.grace_s for order in machine.told(STARTER, StopRun)]


def test_the_owner_takes_a_free_slot_and_an_idle_claim(bench):
    machine = bench("NUM_SLOTS = 2\nIS_OWNER = Hot =?= true")
    machine.claim()
    machine.probe(Hot=True)
    assert (machine.slot_state("slot1"), machine.slot_state("slot2")) == ("Owner/Idle", "Owner/Idle")
    assert "IS_OWNER" in machine.answer(machine.match())
    machine.probe(Hot=False)
    assert machine.claim()


def test_a_slot_stays_available_when_start_needs_a_job_to_be_evaluated(bench):
    machine = bench('START = TARGET.Owner == "ann"\nIS_OWNER = START =?= false')
    assert machine.slot_state("slot1") == "Unclaimed/Idle"
    assert machine.run(Owner="ann")
    assert machine.lines("policy_fault") == []


def test_a_job_is_suspended_and_continued(bench):
    machine = bench(PAUSES)
    run = machine.run()
    machine.probe(Hot=True)
    assert (machine.told(STARTER), machine.slot_state()) == ([FreezeRun(run, True)], "Claimed/Suspended")
    machine.probe(Hot=False)
    assert (machine.told(STARTER), machine.slot_state()) == ([FreezeRun(run, False)], "Claimed/Busy")


def test_preempt_is_asked_of_a_suspended_job_but_not_of_one_that_may_be_suspended(bench):
    machine = bench(PAUSES + "PREEMPT = true")
    machine.run()
    machine.wait(20)
    assert machine.slot_state() == "Claimed/Busy"
    machine.probe(Hot=True)
    assert machine.slot_state() == "Preempting/Vacating"


def test_contradictory_suspend_and_continue_policies_alternate_once_a_poll(bench):
    machine = bench("WANT_SUSPEND = true\nSUSPEND = true\nCONTINUE = true")
    run = machine.run()
    machine.hear(STARTER, RunUpdate(run, RunUsage(), frozen=True, freezes=1))
    assert machine.told(STARTER) == [FreezeRun(run, True)]
    machine.wait(10)
    assert machine.told(STARTER) == [FreezeRun(run, False), FreezeRun(run, True)]


def test_a_suspension_does_not_last_for_ever(bench):
    machine = bench(PAUSES + "MAX_POLICY_SUSPEND_TIME = 33\nMaxJobRetirementTime = 9999")
    machine.run()
    machine.probe(Hot=True)
    machine.wait(32)
    assert graces(machine) == []
    machine.wait(1)
    assert "MAX_POLICY_SUSPEND_TIME" in machine.told(STARTER, StopRun)[0].reason


def test_the_user_and_the_owner_must_both_let_a_job_continue(bench):
    machine = bench(PAUSES + "MAX_POLICY_SUSPEND_TIME = 10")
    run = machine.run()
    machine.hear(SCHEDD, FreezeRun(run, True))
    machine.wait(30)
    assert machine.told(STARTER) == [FreezeRun(run, True)]

    machine.probe(Hot=True)
    machine.hear(SCHEDD, FreezeRun(run, False))
    assert machine.slot_state() == "Claimed/Suspended"
    machine.probe(Hot=False)
    assert machine.slot_state() == "Claimed/Busy"


@pytest.mark.parametrize(
    ("config", "job", "after_s", "grace_s"),
    [
        ("", {}, 70, 30),
        ("", {"MaxJobRetirementTime": 50}, 20, 30),
        ("", {"MaxJobRetirementTime": 500}, 70, 30),
        ("", {"MaxJobRetirementTime": "soon"}, 70, 30),
        ("", {"JobMaxVacateTime": 8}, 92, 8),
        ("", {"JobMaxVacateTime": 45}, 55, 45),
        ("", {"JobMaxVacateTime": "soon"}, 100, 0),
        ("WANT_VACATE = false", {}, 100, 0),
        ("WANT_VACATE_VANILLA = false", {}, 100, 0),
    ],
)
def test_eviction_begins_in_time_to_end_with_the_retirement(bench, config, job, after_s, grace_s):
    machine = bench(
        f"PREEMPT = Hot =?= true\nMaxJobRetirementTime = 100\nMachineMaxVacateTime = 30\n{config}"
    )
    machine.run(**job)
    machine.probe(Hot=True)
    machine.probe(Hot=False)
    machine.wait(after_s - 1.5)
    assert (machine.slot_state(), graces(machine)) == ("Claimed/Retiring", [])
    machine.wait(0.5)
    assert graces(machine) == [grace_s]


def test_time_suspended_is_not_taken_from_the_retirement(bench):
    machine = bench(PAUSES + "MaxJobRetirementTime = 100\nMachineMaxVacateTime = 0")
    machine.run()
    machine.hear(CLIENT, VacateSlots())
    machine.probe(Hot=True)
    machine.wait(500)
    machine.probe(Hot=False)
    machine.wait(99)
    assert graces(machine) == []
    machine.wait(1)
    assert graces(machine) == [0]


@pytest.mark.parametrize("cause", ["KILL", "time"])
def test_a_vacating_job_is_killed_when_its_time_is_up_or_kill_is_true(bench, cause):
    machine = bench("PREEMPT = true\nKILL = Hot =?= true\nMachineMaxVacateTime = 12\nNUM_SLOTS = 1")
    run = machine.run()
    assert machine.slot_state("slot1") == "Preempting/Vacating"
    if cause == "KILL":
        machine.probe(Hot=True)
    else:
        machine.wait(11)
    assert (graces(machine), machine.slot_state("slot1")) == ([12, 0], "Preempting/Killing")
    machine.end(run, RunOutcome.STOPPED)
    assert machine.slot_state("slot1") == "Unclaimed/Idle"


def test_the_machine_caps_the_grace_that_a_schedd_gives(bench):
    machine = bench("MachineMaxVacateTime = 12")
    run = machine.run()
    machine.hear(SCHEDD, StopRun(run, StopCause.REMOVE, 600, "removed"))
    assert machine.told(STARTER) == [StopRun(run, StopCause.REMOVE, 12, "removed")]


def test_a_job_over_its_memory_is_held_by_the_policy_template(bench):
    machine = bench("use POLICY : Always_Run_Jobs\nuse POLICY : Hold_If_Memory_Exceeded")
    run = machine.run()
    machine.hear(STARTER, RunUpdate(run, RunUsage(peak_memory_kib=200 * 1024)))
    (order,) = machine.told(STARTER)
    assert (order.cause, order.reason) == (StopCause.HOLD, "memory usage exceeded request_memory")
    machine.end(run, RunOutcome.STOPPED)
    (ended,) = machine.results()
    assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, 21, 102)


def test_a_policy_sees_the_jobs_present_size(bench):
    machine = bench("PREEMPT = TARGET.ImageSize > 1000")
    run = machine.run(ImageSize=1)
    machine.hear(STARTER, RunUpdate(run, RunUsage(peak_memory_kib=2000)))
    assert machine.slot_state() == "Preempting/Vacating"


# These tests renew no lease.
DESKTOP_WITH_LONG_LEASES = "use POLICY : Desktop\nMAX_JOB_LEASE_DURATION = 0"


def test_a_desktop_limits_a_lease_to_ten_minutes(bench):
    machine = bench("use POLICY : Desktop")
    machine.offer(machine.claim(), 2400)
    assert machine.told(STARTER, StartBundle)[-1].lease_s == 600


def test_a_desktop_works_at_night_pauses_for_its_owner_and_then_gives_way(bench):
    machine = bench(DESKTOP_WITH_LONG_LEASES)
    machine.run()
    for idle_s, wait_s, phase in [
        (3, 5, "Claimed/Suspended"),
        (400, 15, "Claimed/Busy"),
        (3, 590, "Claimed/Suspended"),
        (3, 20, "Preempting/Vacating"),
    ]:
        machine.measure(keyboard_idle_s=idle_s)
        machine.wait(wait_s)
        assert (machine.slot_state(), machine.slot_state("slot1")) == (phase, "Owner/Idle")


def test_a_desktop_tells_its_jobs_load_from_its_owners(bench):
    machine = bench(DESKTOP_WITH_LONG_LEASES)
    run = machine.run(RequestCpus=2)
    for step in range(1, 61):
        machine.measure(load_average=2 * (1 - 2.718 ** (-step / 6)))
        machine.wait(10)
        machine.hear(STARTER, RunUpdate(run, RunUsage(user_cpu_s=20 * step)))
    assert machine.slot_state() == "Claimed/Busy"
    assert machine.ads["slot1_1"]["CondorLoadAvg"] == pytest.approx(2, abs=0.05)

    machine.measure(load_average=3)
    machine.wait(130)
    assert machine.slot_state() == "Claimed/Suspended"
    assert machine.ads["slot1_1"]["CpuBusyTime"] > 120


@pytest.mark.parametrize(("layout", "victim"), [("NUM_SLOTS = 1", "slot1"), ("", "slot1_1")])
def test_a_job_of_higher_rank_gets_its_claim_once_the_victim_has_left(bench, layout, victim):
    machine = bench(RANKS + layout)
    run = machine.run(RequestCpus=4, Worth=1)
    assert "RANK" in machine.answer(machine.match(preempts=[victim], Worth=1))
    match = machine.match(preempts=[victim], submitter="bob@host", Worth=2)
    assert (machine.answer(match), machine.ads[victim]["PreemptingUser"]) == (None, "bob@host")
    assert "another match" in machine.answer(machine.match(preempts=[victim], Worth=3))

    machine.end(run, RunOutcome.STOPPED)
    assert machine.answer(match) == ""
    assert (machine.ads[victim]["RemoteUser"], machine.ads[victim]["CurrentRank"]) == ("bob@host", 2)


def test_a_claim_won_by_rank_does_not_suit_the_job_that_it_displaced(bench):
    machine = bench("RANK = TARGET.Worth > 1\nNUM_SLOTS = 1")
    machine.claim()
    machine.match(preempts=["slot1"], Worth=2)
    (grant,) = machine.told(SCHEDD, ClaimGranted)
    jobs = [ClassAd({"Worth": 2}), ClassAd({"Worth": 1}), ClassAd()]
    assert [holds(grant.slot["Requirements"], grant.slot, job) for job in jobs] == [True, False, False]


def test_no_job_is_evicted_for_one_that_could_not_run(bench):
    machine = bench(RANKS)
    machine.run(RequestCpus=4)
    for job in ({"RequestCpus": 5}, {"Requirements": Expr("TARGET.Cpus == 4")}):
        assert machine.answer(machine.match(preempts=["slot1_1"], Worth=1, **job))
    assert machine.slot_state() == "Claimed/Busy"


def test_priority_preempts_an_equal_rank_but_not_a_higher_one(bench):
    machine = bench(RANKS)
    machine.run(RequestCpus=4, Worth=1)
    assert "RANK" in machine.answer(machine.match(preempts=["slot1_1"], by_priority=True, Worth=0))
    machine.match(preempts=["slot1_1"], by_priority=True, Worth=1)
    assert "priority" in machine.told(STARTER, StopRun)[0].reason


def test_what_a_preempting_job_needs_is_kept_from_others(bench):
    machine = bench(RANKS)
    first, second = machine.run(), machine.run()
    match = machine.match(preempts=["slot1_1", "slot1_2"], RequestCpus=4, Worth=1)
    machine.end(first, RunOutcome.STOPPED)
    assert (machine.ads["slot1"]["Cpus"], machine.answer(match)) == (0, None)
    assert machine.answer(machine.match())
    machine.end(second, RunOutcome.STOPPED)
    assert [grant.slot["Cpus"] for grant in machine.told(SCHEDD, ClaimGranted)] == [4]


def test_an_idle_claim_is_preempted_at_once(bench):
    machine = bench(RANKS + "NUM_SLOTS = 1")
    machine.claim()
    assert machine.answer(machine.match(preempts=["slot1"], Worth=1)) == ""


def test_retiring_for_a_better_claim_is_undone_if_that_claim_leaves(bench):
    machine = bench(RANKS + "MaxJobRetirementTime = 9999")
    machine.run(RequestCpus=4)
    machine.match(preempts=["slot1_1"], Worth=1)
    assert machine.slot_state() == "Claimed/Retiring"
    machine.disconnect(COLLECTOR)
    machine.connect(COLLECTOR)
    assert machine.slot_state() == "Claimed/Busy"


@pytest.mark.parametrize(("speed", "expected"), [("graceful", []), ("quick", [600]), ("fast", [0])])
def test_a_drain_evicts_at_its_speed_and_outlives_the_startd(bench, speed, expected):
    machine = bench("MaxJobRetirementTime = 9999")
    run = machine.run()
    machine.hear(CLIENT, DrainMachine(speed=DrainSpeed(speed), reason="new disk"))
    assert (graces(machine), machine.slot_state("slot1")) == (expected, "Drained/Retiring")
    machine.end(run)
    machine.starts.clear()
    assert machine.slot_state("slot1") == "Drained/Idle"

    machine.boot()
    ad = machine.ads["slot1"]
    assert (ad["State"], ad["DrainReason"], holds(Expr("Requirements"), ad)) == ("Drained", "new disk", False)
    machine.hear(CLIENT, CancelDrain())
    assert machine.claim()


def test_cancelling_a_drain_keeps_the_retiring_job(bench):
    machine = bench("MaxJobRetirementTime = 9999")
    machine.run()
    machine.hear(CLIENT, DrainMachine())
    assert machine.slot_state() == "Claimed/Retiring"
    machine.hear(CLIENT, CancelDrain())
    assert machine.slot_state() == "Claimed/Busy"


def test_a_drain_can_end_by_itself(bench):
    machine = bench()
    run = machine.run()
    machine.hear(CLIENT, DrainMachine(resume_on_completion=True))
    assert machine.answer(machine.match()) == "the machine is draining"
    machine.end(run, RunOutcome.STOPPED)
    assert (machine.slot_state("slot1"), machine.saved.drain) == ("Unclaimed/Idle", None)


@pytest.mark.parametrize(
    "request_",
    [
        DrainMachine(machine="elsewhere"),
        DrainMachine(check="Cpus > 100"),
        CancelDrain(request_id="7"),
        VacateSlots(["slot1_1@host", "slot9@host"]),
    ],
)
def test_a_refused_request_changes_nothing(bench, request_):
    machine = bench()
    machine.run()
    machine.hear(CLIENT, request_)
    assert machine.told(CLIENT, Refusal)
    assert (machine.slot_state(), machine.slot_state("slot1")) == ("Claimed/Busy", "Unclaimed/Idle")


@pytest.mark.parametrize("choice", [{"names": ["SLOT1_2@host"]}, {"constraint": "Cpus == 2"}])
def test_vacating_one_slot_spares_the_others(bench, choice):
    machine = bench()
    machine.run()
    machine.run(RequestCpus=2)
    machine.hear(CLIENT, VacateSlots(**choice, fast=True))
    assert (machine.slot_state("slot1_1"), machine.slot_state("slot1_2")) == (
        "Claimed/Busy",
        "Preempting/Killing",
    )
