"""Machine policy with all the real daemons and real jobs."""

import json
import os
import re

import pytest

from pybatchd.common.job.codes import JobStatus
from support.waiting import PATIENCE_S, wait_until

SHORT_JOBS = int(os.environ.get("PYBATCHD_SHORT_JOBS", "3000"))
JOB = """
    #!/bin/sh
    trap 'echo soft >> signals; exit 1' TERM
    echo started >> starts
    while [ ! -e finish ]; do sleep 0.05; done
"""


def start_with_weather(pool, config):
    """The file `weather` holds attributes for the slots."""
    set_weather(pool, "Hot = false")
    pool.start(f"use FEATURE : StartdCronPeriodic(weather, 0.1, /bin/cat, {pool.work}/weather)\n{config}")


def set_weather(pool, text):
    pool.write("weather.new", text + "\n").replace(pool.work / "weather")


def run_job(pool, more=""):
    pool.write("job.sh", JOB)
    cluster = pool.submit(f"executable = job.sh\nlog = job.log\nshould_transfer_files = no\n{more}\nqueue")
    wait_for_starts(pool, 1)
    return f"{cluster}.0"


def wait_for_starts(pool, count):
    wait_until(lambda: pool.read("starts").count("\n") == count, f"start number {count}")


def finish(pool, job):
    pool.write("finish", "")
    ad = pool.wait_for_history(job)
    assert ad["ExitCode"] == 0
    wait_until(lambda: "005" in events(pool), "the last event")
    return ad


def events(pool):
    return [number for number in re.findall(r"(?m)^(\d{3}) \(", pool.read("job.log")) if number != "006"]


def wait_for_slots(pool, attributes, expected):
    wait_until(lambda: pool.run("pystatus", "-af", *attributes.split()).stdout == expected, repr(expected))


def test_a_job_is_suspended_and_continued_even_across_the_startds_death(pool):
    start_with_weather(pool, "WANT_SUSPEND = true\nSUSPEND = debug(Hot)\nCONTINUE = !Hot")
    job = run_job(pool)
    set_weather(pool, "Hot = true")
    pool.wait_for_status(job, JobStatus.SUSPENDED)
    assert any("Hot" in line["step"] for line in pool.log("startd") if line["event"] == "classad_debug")

    pool.kill("startd")
    wait_until(lambda: any(line["event"] == "run_adopted" for line in pool.log("startd")), "the new startd")
    wait_for_slots(pool, "Cpus Activity", "3 Idle\n1 Suspended\n")
    set_weather(pool, "Hot = false")
    pool.wait_for_status(job, JobStatus.RUNNING)
    assert finish(pool, job)["NumJobStarts"] == 1
    assert events(pool) == ["000", "001", "010", "011", "005"]


def test_a_preempted_job_gets_its_signal_and_runs_again_later(pool):
    start_with_weather(pool, "START = !Hot\nPREEMPT = Hot")
    job = run_job(pool)
    set_weather(pool, "Hot = true")
    pool.wait_for_status(job, JobStatus.IDLE)
    assert pool.read("signals") == "soft\n"
    set_weather(pool, "Hot = false")
    assert finish(pool, job)["NumJobStarts"] == 2
    assert events(pool) == ["000", "001", "004", "001", "005"]


def test_a_job_that_the_machine_prefers_takes_the_slot(pool):
    pool.start("NUM_CPUS = 1\nRANK = TARGET.Worth ?: 0")
    job = run_job(pool)
    favourite = pool.submit("executable = /bin/true\n+Worth = 5\nqueue")
    assert pool.wait_for_history(favourite)["ExitCode"] == 0
    assert finish(pool, job)["NumJobStarts"] == 2


def test_a_drain_outlives_a_restart_and_pyvacate_evicts(pool):
    pool.start()
    job = run_job(pool)
    assert pool.run("pyvacate").stdout.startswith(f"Job {job} on slot1_1@")
    wait_for_starts(pool, 2)
    assert pool.run("pyvacate", "-fast", job).stdout == f"Job {job} fast-vacated\n"
    wait_for_starts(pool, 3)
    assert pool.read("signals") == "soft\n"
    assert '"elsewhere"' in pool.run("pyvacate", "elsewhere", status=1).stderr

    pool.run("pydrain", "-quick", "-reason", "new disk")
    assert "already draining" in pool.run("pydrain", status=1).stderr
    pool.wait_for_status(job, JobStatus.IDLE)
    pool.run("pymaster", "restart")
    wait_for_slots(pool, "State Activity DrainReason", "Drained Idle new disk\n")
    assert pool.job(job)["NumJobStarts"] == 3
    pool.run("pydrain", "-cancel")
    assert finish(pool, job)["NumJobStarts"] == 4


def test_a_desktop_pauses_its_job_for_the_owner_and_then_gives_way(pool):
    # The probe stands in for the keyboard, and the load limits are lifted, since other tests use the host.
    tuning = "BackgroundLoad = 9999\nHighLoad = 9999\nMaxSuspendTime = 1\nPOLLING_INTERVAL = 0.1"
    start_with_weather(pool, f"use POLICY : Desktop\n{tuning}")
    set_weather(pool, "KeyboardIdle = 5000")
    job = run_job(pool)
    set_weather(pool, "KeyboardIdle = 2")
    pool.wait_for_status(job, JobStatus.IDLE)
    wait_for_slots(pool, "State", "Owner\n")
    set_weather(pool, "KeyboardIdle = 5000")
    finish(pool, job)
    assert [number for number in events(pool) if number != "011"] == [
        "000",
        "001",
        "010",
        "004",
        "001",
        "005",
    ]


@pytest.mark.timeout(3 * PATIENCE_S + SHORT_JOBS // 20)
def test_short_jobs_under_a_policy_that_reads_job_start_each_run_once(pool):
    pool.start("NUM_CPUS = 8\nWANT_SUSPEND = (CurrentTime - JobStart) < 90\nPOLLING_INTERVAL = 0.05")
    daemons = pool.run("pymaster", "status", "--json").stdout
    pool.submit(f"executable = /bin/sleep\narguments = 0.001\nlog = job.log\nqueue {SHORT_JOBS}")
    pool.wait_for_empty_queue(timeout_s=PATIENCE_S + SHORT_JOBS / 20)

    results = pool.run("pyhistory", "-af", "NumJobStarts", "ExitCode").stdout
    assert results.splitlines() == ["1 0"] * SHORT_JOBS
    wait_until(lambda: events(pool).count("005") == SHORT_JOBS, "the last event")
    assert events(pool).count("001") == SHORT_JOBS
    assert pids(pool.run("pymaster", "status", "--json").stdout) == pids(daemons)
    assert [line for line in pool.log("startd") if line["level"] != "info"] == []


def pids(status):
    return {daemon["name"]: daemon["pid"] for daemon in json.loads(status)}


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["pydrain"], "pymaster start"),
        (["pydrain", "-cancel", "-fast"], "-cancel and -fast do not go together"),
        (["pydrain", "-check", "a =="], "does not parse"),
        (["pyvacate", "12.0", "myhost"], "both jobs and machines"),
    ],
)
def test_a_mistaken_command_says_what_is_wrong(pool, words, problem):
    assert problem in pool.run(*words, status=1).stderr
