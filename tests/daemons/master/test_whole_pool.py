"""What stopping and restarting a whole pool does to its jobs."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pybatchd.common.job.codes import JobStatus
from support.waiting import wait_until

PATIENT_JOB = """
    #!/bin/sh
    trap 'echo evicted >> story; exit 1' TERM
    echo started >> story
    until [ -e finish ]; do sleep 0.05; done
    echo finished >> story
"""
# A run holds the lock for as long as any of its processes lives.
EXCLUSIVE_JOB = """
    #!/bin/sh
    exec 9> lock
    if flock -n 9; then echo started; else echo overlapped; fi >> story
    until [ -e finish ]; do sleep 0.05; done
"""


def run_patient_job(pool):
    pool.write("job.sh", PATIENT_JOB)
    cluster = pool.submit("executable = job.sh\nshould_transfer_files = NO\nqueue")
    wait_until(lambda: "started" in pool.read("story"), "the job to start")
    return f"{cluster}.0"


def test_stop_evicts_a_job_which_runs_again_after_the_next_start(pool):
    pool.start()
    assert set(pool.daemons()) == {
        "master",
        "collector",
        "negotiator",
        "schedd",
        "shadow",
        "startd",
        "starter",
    }
    for name, row in pool.daemons().items():
        assert f"pybatchd.daemons.{name}" in psutil.Process(row["pid"]).cmdline()
    job = run_patient_job(pool)
    pool.run("pymaster", "stop")
    assert pool.processes() == []

    pool.write("finish", "")
    assert pool.start().wait_for_history(job)["NumJobStarts"] == 2
    assert pool.read("story").split() == ["started", "evicted", "started", "finished"]


def test_a_peaceful_stop_lets_the_job_finish(pool):
    job = run_patient_job(pool.start())
    with ThreadPoolExecutor() as threads:
        stop = threads.submit(pool.run, "pymaster", "stop", "--peaceful")
        try:
            wait_until(lambda: pool.daemons()["master"]["state"] == "stopping", "the stop to begin")
            assert "stopping" in pool.run("pymaster", "start", status=1).stderr
            assert pool.job(job)["JobStatus"] == JobStatus.RUNNING
        finally:
            pool.write("finish", "")
        stop.result()
    assert pool.read("story").split() == ["started", "finished"]
    assert pool.processes() == []


def test_a_job_runs_on_through_a_restart(pool):
    job = run_patient_job(pool.start())
    before = pool.daemons()
    pool.run("pymaster", "restart")
    assert [name for name, row in pool.daemons().items() if row["pid"] == before[name]["pid"]] == ["starter"]
    pool.write("finish", "")
    assert pool.wait_for_history(job)["ExitCode"] == 0
    assert pool.read("story").split() == ["started", "finished"]


@pytest.mark.parametrize("verb", ["restart", "start"])
def test_a_new_master_kills_the_jobs_of_another_protocol_before_they_run_again(pool, verb):
    pool.start().write("job.sh", EXCLUSIVE_JOB)
    cluster = pool.submit("executable = job.sh\nshould_transfer_files = NO\nqueue")
    wait_until(lambda: "started" in pool.read("story"), "the job to start")
    before = pool.daemons()
    if verb == "start":
        pool.kill("master")
    for name in before:
        # The release with protocol 1 recorded only the process.
        record = pool.home.launch_record(name)
        record.write_text(json.dumps(json.loads(record.read_bytes())[:2]), encoding="utf-8")

    result = pool.run("pymaster", verb)
    assert "another version" in result.stdout
    assert "starter" in result.stdout
    assert "outdated_daemons_killed" in pool.home.log_file("master").read_text(encoding="utf-8")
    assert not [name for name, row in pool.daemons().items() if row["pid"] == before[name]["pid"]]
    wait_until(lambda: len(pool.read("story").split()) == 2, "the job to start again")
    assert pool.read("story").split() == ["started", "started"]

    assert "another version" not in pool.run("pymaster", "restart").stdout
    pool.write("finish", "")
    assert pool.wait_for_history(f"{cluster}.0")["NumJobStarts"] == 2


def test_stop_ends_the_jobs_of_a_pool_whose_daemons_were_all_killed(pool):
    run_patient_job(pool.start())
    for name in pool.daemons():
        pool.kill(name)
    pool.run("pymaster", "stop")
    assert pool.processes() == []


def test_a_damaged_queue_is_named_and_nothing_is_left_running(pool):
    pool.start().run("pymaster", "stop")
    files = [path for path in pool.home.state_folder.iterdir() if path.name.startswith("queue")]
    for path in files:
        path.write_bytes(b"no database " * 1000)
    message = pool.run("pymaster", "start", status=1).stderr
    assert "the schedd cannot start" in message
    assert any(str(path) in message for path in files)
    assert pool.processes() == []
