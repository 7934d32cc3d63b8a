"""Time limits fire at their second, totals include the current run, and a success is never spoilt."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import (
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
    StopRun,
)
from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.common.protocol.roles import Role
from support.events import events_by_job
from support.schedd import ModelSchedd, runs_in


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path)


def run_one(schedd):
    startd, start = schedd.start_one()
    schedd.tell(startd, RunStarted(start.run, schedd.time, 1))
    return startd, start.run


def seconds_until(schedd, has_happened):
    """The clock moves only to the moments at which the schedd asks to be woken."""
    began = schedd.time
    while not has_happened():
        assert schedd.time < began + 1000
        schedd.time = max(schedd.time + 0.01, schedd.schedd.wake_at)
        schedd.step()
    return round(schedd.time - began)


def status(schedd):
    return (schedd.jobs() or schedd.jobs(history=True))[0]["JobStatus"]


@pytest.mark.parametrize("limit_s", [3, 200])
@pytest.mark.parametrize(
    ("name", "text", "result"),
    [
        ("AllowedExecuteDuration", "{}", JobStatus.HELD),
        ("AllowedJobDuration", "{}", JobStatus.HELD),
        ("TimerRemove", "QDate + {}", JobStatus.REMOVED),
        ("PeriodicRemove", "RemoteWallClockTime - CumulativeSuspensionTime > {}", JobStatus.REMOVED),
        (
            "PeriodicHold",
            "JobStatus == 2 && (time() - JobCurrentStartDate) / 60.0 > {} / 60.0",
            JobStatus.HELD,
        ),
        ("PeriodicVacate", "CurrentTime - EnteredCurrentStatus > {}", JobStatus.RUNNING),
    ],
)
def test_a_running_job_is_stopped_in_the_second_after_its_limit(schedd, name, text, result, limit_s):
    schedd.submit(**{name: Expr(text.format(limit_s))})
    run_one(schedd)

    assert seconds_until(schedd, lambda: schedd.sent(StopRun)) == limit_s + 1
    assert status(schedd) == result


def test_a_time_limit_holds_after_a_restart_and_with_periodic_rules_turned_off(tmp_path):
    schedd = ModelSchedd(tmp_path, "PERIODIC_EXPR_INTERVAL = 0")
    schedd.submit(AllowedExecuteDuration=9, PeriodicRemove=True)
    run_one(schedd)
    schedd.restart()

    assert seconds_until(schedd, lambda: status(schedd) != JobStatus.RUNNING) == 10
    assert schedd.jobs()[0]["HoldReasonCode"] == HoldCode.JOB_EXECUTE_EXCEEDED


def test_the_administrators_rule_releases_a_held_job_at_its_second(tmp_path):
    schedd = ModelSchedd(tmp_path, "SYSTEM_PERIODIC_RELEASE = time() - EnteredCurrentStatus >= 7")
    schedd.submit(JobStatus=JobStatus.HELD.value)

    assert seconds_until(schedd, lambda: status(schedd) == JobStatus.IDLE) == 7


def test_a_release_rule_that_is_always_true_waits_for_the_sweep(schedd):
    schedd.submit(JobStatus=JobStatus.HELD.value, PeriodicRelease=Expr("NumJobStarts == 0"))

    assert seconds_until(schedd, lambda: status(schedd) == JobStatus.IDLE) == 60


def test_a_deferred_job_that_gets_no_slot_is_held_when_its_window_closes(schedd):
    schedd.submit(DeferralTime=int(schedd.time) + 100, DeferralWindow=20)

    assert seconds_until(schedd, lambda: status(schedd) == JobStatus.HELD) == 131
    assert schedd.jobs()[0]["HoldReasonCode"] == HoldCode.MISSED_DEFERRED_START


def test_a_job_whose_hold_rule_is_true_from_the_start_is_not_sent_to_a_slot(schedd):
    schedd.submit(PeriodicHold=Expr("RequestMemory > 1"))
    schedd.submit()

    assert schedd.start_one()[1].job_id == "2.0"
    assert status(schedd) == JobStatus.HELD


def test_totals_grow_during_a_run_and_add_up_over_runs(schedd):
    names = "RemoteWallClockTime CumulativeSuspensionTime CumulativeRemoteUserCpu CommittedTime".split()
    schedd.submit(OnExitRemove=Expr("NumJobCompletions == 2"))
    startd, run = run_one(schedd)
    schedd.time += 20
    schedd.tell(startd, RunUpdate(run, RunUsage(user_cpu_s=4.0), frozen=True, freezes=1))
    schedd.time += 5
    schedd.step()

    (job,) = schedd.jobs(constraint="RemoteWallClockTime == 25")
    assert [job[name] for name in names] == [25, 5, 4, 0]

    sent = schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, RunUsage(5.0), exit_code=0))
    run = runs_in(sent)[-1].run
    schedd.tell(startd, RunStarted(run, schedd.time, 1))
    schedd.time += 10
    schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, RunUsage(2.5), exit_code=0))

    (job,) = schedd.jobs(history=True)
    assert [job[name] for name in names] == [35, 5, 7.5, 35]
    assert (job["RemoteUserCpu"], job["CpusUsage"]) == (2.5, 0.25)


@pytest.mark.parametrize(("code", "result"), [(0, JobStatus.COMPLETED), (1, JobStatus.HELD)])
def test_a_rule_that_is_first_true_at_the_exit_holds_a_failure_but_not_a_success(schedd, code, result):
    schedd.submit(PeriodicHold=Expr("MemoryUsage > RequestMemory"))
    startd, run = run_one(schedd)

    usage = RunUsage(peak_memory_kib=2**20)
    schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, usage, exit_code=code))

    assert status(schedd) == result


@pytest.mark.parametrize("actions", [[Action.HOLD], [Action.HOLD, Action.RELEASE]])
def test_a_job_that_exits_before_its_hold_arrives_completes(schedd, actions):
    schedd.submit(UserLog="log")
    startd, run = run_one(schedd)
    for action in actions:
        schedd.act(action, "1")

    schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0))

    schedd.connect(Role.SHADOW, dialled="shadow")
    assert events_by_job("".join(each.text for each in schedd.sent(AppendLog))) == {"1.0": [0, 1, 5]}
    assert status(schedd) == JobStatus.COMPLETED


def test_a_job_that_fails_before_its_hold_arrives_uses_a_retry_and_stays_held(schedd):
    schedd.submit(OnExitRemove=Expr("ExitCode == 0"))
    startd, run = run_one(schedd)
    schedd.act(Action.HOLD, "1")

    schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=1))

    (job,) = schedd.jobs()
    assert (job["JobStatus"], job["NumJobCompletions"]) == (JobStatus.HELD, 1)
