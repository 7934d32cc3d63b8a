"""What was acknowledged is kept, and a death does not spread."""

import random

import pytest

from pybatchd.common.job.codes import JobStatus
from support.events import events_by_job, wait_for_event
from support.jobs import is_gone, submit_gated, wait_for_runs
from support.waiting import wait_until


def test_jobs_survive_a_kill_of_the_schedd_just_after_their_submit(pool):
    pool.start()
    pool.write("note.sh", "#!/bin/sh\necho $1 >> ran\n")
    for _ in range(3):
        pool.submit("executable = note.sh\narguments = $(Cluster).$(Process)\nlog = job.log\nqueue 20")
        pool.kill("schedd")

    pool.run("pywait", "job.log")

    jobs = [f"{cluster}.{proc}" for cluster in (1, 2, 3) for proc in range(20)]
    assert sorted(pool.read("ran").split()) == sorted(jobs)
    assert events_by_job(pool.read("job.log")) == {job: [0, 1, 5] for job in jobs}


@pytest.mark.parametrize("daemon", ["master", "collector", "negotiator", "schedd", "shadow", "startd"])
def test_a_running_job_outlives_a_daemon_and_reports_once(pool, daemon):
    pool.start()
    submit_gated(pool, "arguments = 7\nshould_transfer_files = NO")
    wait_for_runs(pool)

    pool.kill(daemon)
    pool.write("go", "")
    pool.run("pymaster", "start")

    assert wait_for_event(pool, "job.log", "1.0", 5) == [0, 1, 5]
    job = pool.wait_for_history("1.0")
    assert (job["ExitCode"], job["NumJobStarts"], len(wait_for_runs(pool))) == (7, 1, 1)
    pool.submit("executable = /bin/true\nqueue")
    assert pool.wait_for_history("2.0")["ExitCode"] == 0


@pytest.mark.parametrize("universe", ["vanilla", "local"])
def test_the_jobs_of_a_dead_starter_are_killed_and_run_again(pool, universe):
    pool.start()
    submit_gated(pool, f"universe = {universe}")
    wait_for_event(pool, "job.log", "1.0", 1)
    wait_for_runs(pool)

    pool.kill("starter")

    first, _ = wait_for_runs(pool, 2)
    assert is_gone(first)
    pool.write("go", "")
    assert wait_for_event(pool, "job.log", "1.0", 5) == [0, 1, 4, 1, 5]


def test_a_stream_of_jobs_runs_once_each_through_random_kills(pool):
    chance = random.Random(1)
    pool.start()
    pool.write("note.sh", "#!/bin/sh\necho $1 >> ran\n")
    pool.submit("executable = note.sh\narguments = 1.$(Process)\nlog = job.log\nqueue 1200")

    for done in range(50, 1100, 90):
        wait_until(lambda done=done: pool.read("ran").count("\n") >= done, f"{done} jobs")
        pool.kill(chance.choice(["schedd", "schedd", "shadow", "startd", "collector", "negotiator"]))
    pool.run("pywait", "job.log")

    jobs = [f"1.{proc}" for proc in range(1200)]
    assert sorted(pool.read("ran").split()) == sorted(jobs)
    assert events_by_job(pool.read("job.log")) == {job: [0, 1, 5] for job in jobs}
    assert len(pool.history()) == 1200


def test_a_lease_that_runs_out_ends_the_run_before_the_job_runs_again(pool):
    pool.start("JOB_DEFAULT_LEASE_DURATION = 2")
    submit_gated(pool)
    (first,) = wait_for_runs(pool)

    with pool.paused("schedd"):
        wait_until(lambda: is_gone(first), "the starter to give up")

    wait_for_runs(pool, 2)
    pool.write("go", "")
    assert pool.wait_for_history("1.0")["JobStatus"] == JobStatus.COMPLETED


def test_a_kill_during_shutdown_loses_no_job(pool):
    pool.start("SHUTDOWN_GRACEFUL_TIMEOUT = 2")
    pool.write(
        "stubborn.sh",
        "#!/bin/sh\ntrap 'echo x >> asked' TERM\necho $$ >> runs\nwhile [ ! -e go ]; do sleep 0.05; done\n",
    )
    pool.submit("executable = stubborn.sh\nlog = job.log\nqueue 10")
    wait_for_runs(pool, 4)

    with pool.in_background("pymaster", "stop"):
        wait_until(lambda: pool.read("asked"), "the eviction to begin")
        pool.kill("schedd")
    pool.write("go", "")
    pool.start()
    pool.run("pywait", "job.log")

    assert [job["JobStatus"] for job in pool.history()] == [JobStatus.COMPLETED] * 10
