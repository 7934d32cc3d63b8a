"""A job decides when it is held, retried and removed, and no such decision costs another job anything."""

import time

import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.events import events_by_job, wait_for_event
from support.jobs import GATED, is_gone, submit_gated, wait_for_runs
from support.waiting import wait_until

QUICK = "PERIODIC_EXPR_INTERVAL = 0.05\n"
# Fails until its third run.
THIRD_TIME = "#!/bin/sh\necho x >> tries.$1\n[ $(wc -l < tries.$1) -ge 3 ] || exit 9\n"


def test_retries_end_with_success_the_limit_or_retry_until(pool):
    pool.start()
    pool.write("flaky.sh", THIRD_TIME)
    for lines in ("max_retries = 5", "max_retries = 1", "retry_until = 9", "on_exit_remove = ExitCode == 0"):
        pool.submit(f"executable = flaky.sh\narguments = $(Cluster)\nlog = job.log\n{lines}\nqueue")
    pool.run("pywait", "job.log")

    outcomes = [(job["NumJobStarts"], job["ExitCode"]) for job in map(pool.job, "1234")]
    assert outcomes == [(3, 0), (2, 9), (1, 9), (3, 0)]
    assert events_by_job(pool.read("job.log"))["2.0"] == [0, 1, 4, 1, 5]


def test_on_exit_hold_and_periodic_release_retry_a_job_together(pool):
    pool.start(QUICK)
    pool.write("flaky.sh", THIRD_TIME)
    pool.submit(
        """
        executable = flaky.sh
        log = job.log
        on_exit_hold = ExitCode != 0
        on_exit_hold_reason = strcat("failed with ", ExitCode)
        on_exit_hold_subcode = 42
        periodic_release = HoldReasonSubCode == 42
        queue
        """
    )

    assert wait_for_event(pool, "job.log", "1.0", 5) == [0, 1, 12, 13, 1, 12, 13, 1, 5]
    job = pool.job("1.0")
    assert (job["LastHoldReason"], job["LastHoldReasonCode"]) == ("failed with 9", HoldCode.JOB_POLICY)


def test_an_undecided_on_exit_remove_holds_the_job_and_names_the_attribute(pool):
    pool.start()
    pool.submit("executable = /bin/true\non_exit_remove = ExitCod == 0\nqueue")

    job = pool.wait_for_status("1.0", JobStatus.HELD)

    assert job["HoldReasonCode"] == HoldCode.JOB_POLICY_UNDEFINED
    assert "ExitCod is not defined" in job["HoldReason"]


def test_a_system_hold_stops_a_running_job_with_the_administrators_reason(pool):
    pool.start(
        QUICK
        + "SYSTEM_PERIODIC_HOLD_NAMES = Greedy\nSYSTEM_PERIODIC_HOLD_Greedy = Greedy =?= true\n"
        + 'SYSTEM_PERIODIC_HOLD_Greedy_REASON = "too greedy"\nSYSTEM_PERIODIC_HOLD_Greedy_SUBCODE = 5'
    )
    submit_gated(pool)
    (pid,) = wait_for_runs(pool)

    pool.run("pyqedit", "1", "Greedy", "true")

    assert wait_for_event(pool, "job.log", "1.0", 12) == [0, 1, 4, 12]
    job = pool.job("1.0")
    assert (job["HoldReason"], job["HoldReasonCode"], job["HoldReasonSubCode"]) == ("too greedy", 26, 5)
    assert is_gone(pid)


@pytest.mark.parametrize("by_system", [False, True])
def test_periodic_vacate_runs_the_job_again(pool, by_system):
    first_run = "NumJobStarts == 1 && Ready =?= true"
    pool.start(QUICK + f"SYSTEM_PERIODIC_VACATE = {first_run}" * by_system)
    submit_gated(pool, f"periodic_vacate = {first_run}" * (not by_system))
    wait_for_runs(pool)

    pool.run("pyqedit", "1", "Ready", "true")

    wait_for_runs(pool, 2)
    pool.write("go", "")
    assert wait_for_event(pool, "job.log", "1.0", 5) == [0, 1, 4, 1, 5]


def test_allowed_durations_hold_with_their_own_codes(pool):
    pool.start(QUICK)
    submit_gated(pool, "allowed_job_duration = 1")
    submit_gated(pool, "allowed_execute_duration = 1")

    assert [pool.wait_for_status(job, JobStatus.HELD)["HoldReasonCode"] for job in "12"] == [46, 47]


def test_a_deferred_job_waits_for_its_time_and_one_that_missed_it_is_held(pool):
    pool.start()
    start = int(time.time()) + 3
    pool.submit(f"executable = /bin/true\ndeferral_time = {start}\ndeferral_window = 600\nqueue")
    pool.submit(f"executable = /bin/true\ndeferral_time = {start - 1000}\nqueue")
    pool.submit(
        "executable = /bin/true\ncron_minute = 0\ncron_hour = 0\n"
        "cron_day_of_month = 29\ncron_month = 2\nqueue"
    )

    assert pool.wait_for_history("1.0")["JobCurrentStartDate"] >= start
    assert pool.wait_for_status("2.0", JobStatus.HELD)["HoldReasonCode"] == HoldCode.MISSED_DEFERRED_START
    assert time.localtime(pool.job("3.0")["DeferralTime"])[1:5] == (2, 29, 0, 0)


def test_history_keeps_only_the_newest_jobs(pool):
    pool.start("MAX_HISTORY_JOBS = 5\nNUM_CPUS = 1")
    pool.submit("executable = /bin/true\nqueue 4")
    pool.submit("executable = /bin/true\nqueue 8")
    pool.wait_for_empty_queue()

    assert pool.run("pyhistory", "-af:j", "Cmd").stdout.split()[::2] == ["2.7", "2.6", "2.5", "2.4", "2.3"]


def jobs_in_every_state(pool):
    """Idle, running, suspended, held and completed, each under a PeriodicRemove over a custom attribute."""
    pool.write("gated.sh", GATED)
    policy = "log = job.log\n+Archived = false\nperiodic_remove = Archived\nleave_in_queue = JobStatus == 4\n"
    for lines in ("requirements = false", "", "", "hold = true", "executable = /bin/true"):
        pool.submit(f"executable = gated.sh\n{policy}{lines}\nqueue")
    pids = wait_for_runs(pool, 2)
    pool.run("pysuspend", "3")
    for job, status in zip("12345", (1, 2, 7, 5, 4), strict=True):
        pool.wait_for_status(job, status)
    return pids


def assert_all_removed_once(pool, pids):
    pool.wait_for_empty_queue()
    jobs = pool.history()
    assert sorted((job["ClusterId"], job["JobStatus"]) for job in jobs) == [(n, 3) for n in range(1, 6)]
    assert all(job["Owner"] and "PeriodicRemove" in job["RemoveReason"] for job in jobs)
    events = [wait_for_event(pool, "job.log", f"{n}.0", 9 if n < 5 else 5) for n in range(1, 6)]
    assert [each.count(9) + each.count(5) for each in events] == [1] * 5
    assert all(map(is_gone, pids))


def test_a_periodic_remove_over_a_custom_attribute_takes_jobs_in_every_state(pool):
    pool.start(QUICK)
    pids = jobs_in_every_state(pool)
    schedd = pool.home.pid("schedd")

    pool.run("pyqedit", "-constraint", "true", "Archived", "true")

    assert_all_removed_once(pool, pids)
    assert pool.home.pid("schedd") == schedd


@pytest.mark.parametrize("stalled", ["startd", "starter", "shadow"])
def test_that_removal_survives_a_kill_of_the_schedd_while_each_later_step_is_pending(pool, stalled):
    pool.start(QUICK)
    pids = jobs_in_every_state(pool)

    with pool.paused(stalled):
        pool.run("pyqedit", "-constraint", "true", "Archived", "true")
        pool.kill("schedd")
        pool.wait_for_status("2.0", JobStatus.REMOVED)
        pool.kill("schedd")

    assert_all_removed_once(pool, pids)


def test_a_schedd_that_starts_while_its_master_is_paused_serves_and_applies_policy(pool):
    pool.start(QUICK)
    pids = jobs_in_every_state(pool)

    with pool.paused("master"):
        pool.kill("schedd")
        pool.start_alone("schedd")
        pool.run("pyqedit", "-constraint", "true", "Archived", "true")
        assert_all_removed_once(pool, pids)


def test_a_policy_that_is_undefined_is_false_and_is_logged_once(pool):
    pool.start(QUICK)
    pool.submit("executable = /bin/true\nrequirements = false\nperiodic_remove = Archived\nqueue 3")
    pool.submit("executable = /bin/true\nrequirements = false\nperiodic_hold = time() > QDate + 1\nqueue")

    pool.wait_for_status("2.0", JobStatus.HELD)

    (fault,) = wait_until(lambda: [line for line in pool.log("schedd") if line["event"] == "policy_fault"])
    assert (fault["job"], fault["policy"]) == ("1.0", "PeriodicRemove")
    assert "Archived" in fault["fault"]
    assert [job["JobStatus"] for job in pool.queue(1)] == [JobStatus.IDLE] * 3
