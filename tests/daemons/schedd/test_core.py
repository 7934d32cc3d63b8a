"""The schedd's guarantees, tested against its core and its real store."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.claims import Demand, ReleaseClaim, WatchDemand
from pybatchd.common.protocol.messages.queue import (
    Acted,
    Action,
    ActOnJobs,
    EditJobs,
    NewCluster,
    QueuedCluster,
    ReserveClusters,
    Selection,
    Submit,
    Submitted,
)
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    RunUpdate,
    RunUsage,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import HostsRevoked, Now, Received, Send
from pybatchd.daemons.schedd.lifecycle import policy
from pybatchd.daemons.schedd.model import SLICE
from support.events import events_by_job
from support.schedd import JOB, ModelSchedd, client


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path)


def pending_events(schedd):
    """Connect a new shadow, and return the events that it is given to write."""
    schedd.effects.clear()
    schedd.connect(Role.SHADOW, dialled="shadow")
    return events_by_job("".join(each.text for each in schedd.sent(AppendLog)))


def exited(start, code=0):
    return RunEnded(start.run, RunOutcome.EXITED, 1_800_000_000.0, exit_code=code)


def test_a_submit_that_is_repeated_after_a_crash_queues_its_jobs_once(schedd):
    first = schedd.submit(3, key="same")
    schedd.restart()
    assert schedd.submit(3, key="same") == first

    schedd.act(Action.REMOVE, "1")
    assert schedd.submit(3, key="same") == first
    assert (len(schedd.jobs()), len(schedd.jobs(history=True))) == (0, 3)


def test_a_committed_submit_that_waits_for_its_log_is_not_refused_when_the_disk_fills(schedd):
    cluster = schedd.ask(schedd.alice, ReserveClusters(1)).first
    new = NewCluster(cluster, ClassAd(JOB | {"UserLog": "/work/log"}), [ClassAd()])
    assert schedd.tell(schedd.alice, Submit("key", [new])) == []

    effects = schedd.schedd.commit_failed("the disk is full", Now(schedd.time, schedd.time))

    assert Send(schedd.alice, Submitted("key", [QueuedCluster(cluster, 1)])) in effects


def test_a_host_that_is_revoked_while_the_disk_is_full_loses_its_runs_afterwards(schedd):
    schedd.submit()
    _, start = schedd.start_one()
    schedd.schedd.commit_failed("the disk is full", Now(schedd.time, schedd.time))
    schedd.step(HostsRevoked(frozenset({"host"})))

    schedd.time += 2
    schedd.step()

    assert schedd.schedd.shadow_for(start.run, start.ticket) is None
    assert schedd.jobs()[0]["JobStatus"] == JobStatus.IDLE


def test_repeated_reports_about_a_run_change_nothing(schedd):
    schedd.submit(UserLog="/work/log")
    startd, start = schedd.start_one()
    started, frozen = RunStarted(start.run, schedd.time, 99), RunUpdate(start.run, RunUsage(), True, 1)
    thawed = RunUpdate(start.run, RunUsage(), False, 1)

    schedd.tell(startd, started, frozen, started, frozen, thawed, thawed, exited(start, 3), exited(start, 4))

    (job,) = schedd.jobs(history=True)
    assert (job["NumJobStarts"], job["TotalSuspensions"], job["ExitCode"]) == (1, 1, 3)
    assert pending_events(schedd) == {"1.0": [0, 1, 10, 11, 5]}


def test_after_a_lease_has_run_out_only_the_new_runs_result_is_accepted(schedd):
    schedd.submit(JobLeaseDuration=100)
    old_host, old = schedd.start_one("old")
    schedd.time += 100
    schedd.step()
    assert schedd.jobs()[0]["JobStatus"] == JobStatus.RUNNING

    schedd.time += 20
    schedd.step()
    new_host, new = schedd.start_one("new")

    assert schedd.tell(old_host, exited(old, 1), exited(new, 1)) == [
        ForgetBundles([old.bundle, new.bundle]),
    ]
    assert schedd.jobs()[0]["JobStatus"] == JobStatus.RUNNING
    schedd.tell(new_host, exited(new, 2))
    assert schedd.jobs(history=True)[0]["ExitCode"] == 2


def test_a_restarted_schedd_waits_a_whole_lease_and_kills_runs_that_it_does_not_know(schedd):
    schedd.submit(JobLeaseDuration=100)
    _, start = schedd.start_one()
    schedd.time += 5000
    schedd.restart()
    schedd.step()

    (order,) = schedd.tell(schedd.connect(Role.STARTD), BundlesHere([start.bundle, "stray"]))

    assert order == ForgetBundles(["stray"])
    assert schedd.jobs()[0]["JobStatus"] == JobStatus.RUNNING


def test_a_large_removal_goes_on_after_a_crash_and_queries_are_answered_meanwhile(schedd):
    schedd.submit(2 * SLICE + 1)

    assert schedd.tell(schedd.alice, ActOnJobs(Action.REMOVE, Selection(["1"]))) == [Acted(2 * SLICE + 1)]
    assert len(schedd.jobs()) == SLICE + 1
    schedd.restart()
    schedd.step()
    schedd.step()

    assert (len(schedd.jobs()), len(schedd.jobs(history=True))) == (0, 2 * SLICE + 1)


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("killed_at", range(3))
def test_a_periodic_removal_is_whole_whichever_of_its_steps_is_cut_short(schedd, killed_at, is_committed):
    schedd.submit(UserLog="/work/log", PeriodicRemove=Expr("Archived"), Archived=False)
    startd, start = schedd.start_one()
    schedd.tell(startd, RunStarted(start.run, schedd.time, 99))
    edit = EditJobs(Selection(["1"]), ClassAd({"Archived": True}))
    stopped = RunsEnded(start.bundle, [RunEnded(start.run, RunOutcome.STOPPED, schedd.time)])

    def step(number, commit=True):
        schedd.time += 61 * (number == 1)
        events = [[Received(schedd.alice, edit)], [], [Received(startd, stopped)]][number]
        schedd.step(*events, commit=commit)

    for number in range(3):
        if number == killed_at:
            step(number, commit=is_committed)
            schedd.restart()
            startd = schedd.connect(Role.STARTD)
            schedd.tell(startd, BundlesHere([start.bundle]))
        step(number)

    (job,) = schedd.jobs(history=True)
    assert (job["JobStatus"], job["Owner"], schedd.jobs()) == (JobStatus.REMOVED, "alice", [])
    assert pending_events(schedd) == {"1.0": [0, 1, 4, 9]}


def test_a_job_that_makes_the_schedd_fail_is_set_aside_and_the_others_go_on(schedd, monkeypatch):
    schedd.submit(PeriodicRemove=Expr("Poison"))
    schedd.submit(PeriodicRemove=Expr("true"))
    decide = policy.decide
    monkeypatch.setattr(
        policy,
        "decide",
        lambda test, *rest, **named: 1 / (test.text != "Poison") and decide(test, *rest, **named),
    )

    for _ in range(3):
        schedd.time += 61
        schedd.step()

    (job,) = schedd.jobs()
    assert (job["ClusterId"], job["HoldReasonCode"]) == (1, HoldCode.QUARANTINED)
    assert "ZeroDivisionError" in job["HoldReason"]
    assert [line["job"] for line in schedd.logged("step_failed")] == ["1.0"]


def test_one_users_costly_policy_is_cut_off_and_anothers_still_works(schedd):
    doubling = {f"A{n}": Expr(f"A{n + 1} + A{n + 1}") for n in range(14)} | {"A14": 1}
    schedd.submit(500, PeriodicRemove=Expr("A0 > 0"), **doubling)
    schedd.submit(by=client("bob"), PeriodicRemove=Expr("A0 > 0"), **doubling)

    schedd.time += 61
    schedd.step()

    removed = [job["Owner"] for job in schedd.jobs(history=True)]
    assert "bob" in removed and 0 < removed.count("alice") < 50


def test_a_nodes_claim_is_kept_a_moment_for_the_next_node_and_then_released(schedd):
    schedd.submit(JobUniverse=7)
    schedd.submit(parent=1)
    startd, first = schedd.start_one()
    schedd.tell(startd, exited(first))

    schedd.submit(parent=1)

    second = schedd.sent_runs()[-1]
    assert (second.job_id, second.claim, schedd.sent(ReleaseClaim)) == ("3.0", first.claim, [])
    schedd.tell(startd, exited(second))
    schedd.time += 1
    assert schedd.tell(startd) == [ReleaseClaim(first.claim)]


def test_each_watch_of_the_negotiator_gets_its_own_answer(schedd):
    schedd.submit(2, Project="a")
    schedd.submit(3, Project="b")
    negotiator = schedd.connect(Role.NEGOTIATOR)

    answers = schedd.tell(negotiator, WatchDemand("e", []), WatchDemand("e", ["project"]))

    assert all(isinstance(each, Demand) and each.complete for each in answers)
    assert [[demand.idle for demand in each.autoclusters] for each in answers] == [[5], [2, 3]]


def test_events_for_a_log_that_nobody_takes_are_dropped_past_the_limit_with_a_warning(tmp_path):
    schedd = ModelSchedd(tmp_path, "MAX_PENDING_LOG_BYTES = 100")
    for _ in range(4):
        schedd.submit(UserLog="/work/log")

    assert len(schedd.jobs()) == 4
    assert schedd.logged("events_dropped") == [{"log": "/work/log"}]
    assert list(pending_events(schedd)) == ["1.0", "2.0"]


@pytest.mark.parametrize("setting", ["MAX_JOBS_PER_SUBMISSION", "MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED"])
def test_a_submit_past_a_limit_is_refused_with_the_name_of_the_setting(tmp_path, setting):
    schedd = ModelSchedd(tmp_path, f"{setting} = 5")

    answer = schedd.submit(6)

    assert isinstance(answer, Refusal) and setting in answer.remedy
    assert schedd.submit(5).clusters[0].jobs == 5
