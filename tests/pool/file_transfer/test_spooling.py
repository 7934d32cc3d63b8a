"""`pysubmit -spool` and `pytransfer_data` through a whole pool."""

import os
import shutil
import subprocess

import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.pool import SCRIPTS
from support.waiting import wait_until

SLOW_LINE = "MAX_TRANSFER_MB_PER_SECOND = 1\nPERIODIC_EXPR_INTERVAL = 0.1"


def spool(pool, text, *options, status=0):
    pool.write("job.sub", text)
    return pool.run("pysubmit", *(options or ["-spool"]), "job.sub", status=status)


def wait_for_no_spools(pool):
    wait_until(lambda: not os.listdir(pool.home.spool_folder), "the spools to go")


@pytest.fixture
def upload(pool):
    """A pysubmit that is in the middle of sending job 1.0 an input that takes minutes."""
    pool.start(SLOW_LINE)
    with open(pool.work / "big", "wb") as file:
        file.truncate(500 * 2**20)
    pool.write(
        "job.sub", "shell = true\ntransfer_input_files = big\nlog = log\nperiodic_remove = Late\nqueue"
    )
    command = [SCRIPTS / "pysubmit", "-spool", "job.sub"]
    with subprocess.Popen(command, cwd=pool.work, env=pool.environment, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: list(pool.home.spool_folder.glob("1.0/draft-*/big")), "the upload to begin")
            yield process
        finally:
            process.kill()


def test_spooled_jobs_run_without_the_users_folder_and_leave_once_fetched(pool):
    pool.write("data/words", "b\na\n")
    pool.write("own.0", "zero\n"), pool.write("own.1", "one\n")
    pool.write("sort.sh", "#!/bin/sh\ncat; mkdir made; sort data/words > made/sorted; echo $1 > result\n")
    name = pool.start().run("pyconfig_val", "FULL_HOSTNAME").stdout.strip()
    text = """
        executable = sort.sh
        arguments = $(Process)
        input = own.$(Process)
        output = out.$(Process)
        stream_output = $(Process)
        log = log
        transfer_input_files = data
        transfer_output_files = made, result
        transfer_output_remaps = "result = results/$(Process)"
        hold = true
        queue 2
    """
    assert "2 job(s) submitted to cluster 1." in spool(pool, text, "-remote", name).stdout
    assert pool.job("1.0")["HoldReasonCode"] == HoldCode.SUBMITTED_ON_HOLD
    shared = [(pool.home.spool_folder / job / "input/data/words").stat().st_ino for job in ("1.0", "1.1")]
    assert shared[0] == shared[1]
    shutil.rmtree(pool.work)
    pool.work.mkdir()

    pool.run("pyrelease", 1)
    for job in ("1.0", "1.1"):
        pool.wait_for_status(job, JobStatus.COMPLETED)
    assert len(pool.queue()) == 2 and os.listdir(pool.work) == []

    assert "Did you mean Owner?" in pool.run("pytransfer_data", "-constraint", 'Ownr == "x"', status=1).stderr
    pool.run("pytransfer_data", "-name", name, 1)
    fetched = [pool.read(each) for each in ("out.0", "out.1", "made/sorted", "results/0", "results/1")]
    assert fetched == ["zero\n", "one\n", "a\nb\n", "0\n", "1\n"]
    assert [pool.read("log").count(event) for event in ("Job submitted", "Job terminated.")] == [2, 2]
    assert pool.queue() == []
    wait_for_no_spools(pool)
    assert "no spooled job fits" in pool.run("pytransfer_data", 1, status=1).stderr


def test_a_held_jobs_files_can_be_fetched_twice_and_its_checkpoint_spares_its_inputs(pool):
    pool.write("job.sh", "#!/bin/sh\n[ -e state ] || { echo > state; exit 85; }\necho why >&2\n")
    lines = "checkpoint_exit_code = 85\ntransfer_output_files = absent\nerror = err\nlog = log"
    spool(pool.start(), f"executable = job.sh\n{lines}\nqueue")
    wait_until(lambda: pool.job(1).get("HoldReasonCode") == HoldCode.TRANSFER_OUTPUT_ERROR, "the hold")
    for _ in range(2):
        pool.run("pytransfer_data", "-all")
    assert (pool.read("err"), pool.read("log").count("Job submitted")) == ("why\n", 1)
    assert sorted(os.listdir(pool.home.spool_folder / "1.0")) == [
        "checkpoint-1",
        "input",
        "job.log",
        "output",
    ]


def test_a_fetch_fails_while_an_old_output_that_the_run_did_not_replace_is_there(pool):
    pool.write("kept/first", "old\n"), pool.write("kept/second", "old\n")
    (pool.work / "link").symlink_to("kept")
    remaps = 'transfer_output_remaps = "first = link/first; second = kept/second; out = kept/out"'
    spool(pool.start(), f"shell = echo new > first\noutput = out\n{remaps}\nqueue")
    wait_until(lambda: pool.job(1)["JobStatus"] == JobStatus.COMPLETED, "the job to complete")

    assert "kept/second, which is kept" in pool.run("pytransfer_data", "1", status=1).stderr
    assert (pool.read("kept/first"), pool.read("kept/second")) == ("new\n", "old\n")

    (pool.work / "kept/second").unlink()
    pool.run("pytransfer_data", "1")
    wait_for_no_spools(pool)


def test_paths_that_changed_on_the_server_reach_no_file_on_either_side(pool):
    secret = pool.write("private/secret", "untouched\n")
    pool.write("in", "mine\n")
    spool(
        pool.start(),
        "shell = cat *in* *secret* > result; echo hi\ntransfer_input_files = in\nhold = true\nqueue",
    )
    edits = {
        "Iwd": secret.parent,
        "TransferInput": secret,
        "Out": secret,
        "UserLog": secret,
        "TransferOutputRemaps": "result = ../private/secret",
    }
    for name, value in edits.items():
        pool.run("pyqedit", 1, name, f'"{value}"')
    pool.run("pyqedit", 1, "TransferOut", "true")
    pool.run("pyrelease", 1)
    pool.wait_for_status(1, JobStatus.COMPLETED)

    assert "in the folder 1.0" in pool.run("pytransfer_data", 1).stderr
    assert (pool.read("1.0/result"), pool.read("1.0/stdout")) == ("mine\n", "hi\n")
    assert (os.listdir(secret.parent), pool.read("private/secret")) == (["secret"], "untouched\n")


def test_a_policy_that_removes_a_job_in_mid_upload_removes_its_spool(upload, pool):
    assert pool.job(1)["HoldReasonCode"] == HoldCode.SPOOLING_INPUT
    pool.run("pyqedit", 1, "Late", "true")
    assert b"job 1.0 is not in the queue" in upload.communicate()[1] and upload.returncode == 1
    wait_for_no_spools(pool)


def test_a_job_that_is_removed_while_its_outputs_arrive_leaves_no_spool(pool):
    spool(pool.start(SLOW_LINE), "shell = truncate -s 500M big\nlog = log\nqueue")
    wait_until(lambda: list(pool.home.spool_folder.glob("1.0/.pybatchd-draft-*")), "the outputs to begin")
    pool.run("pyrm", 1)
    pool.wait_for_history(1)
    wait_for_no_spools(pool)


def test_a_spool_goes_though_its_job_left_while_the_shadow_and_then_the_schedd_died(upload, pool):
    upload.kill()
    with pool.paused("shadow"):
        pool.run("pyrm", 1)
        pool.wait_for_history(1)
        pool.kill("schedd")
        assert os.listdir(pool.home.spool_folder) == ["1.0"]
        pool.kill("shadow")
    wait_for_no_spools(pool)


def test_an_upload_outlives_the_shadow_and_the_schedd(upload, pool):
    os.truncate(pool.work / "big", 1000)
    with pool.paused("shadow"):
        pool.kill("schedd")
        pool.kill("shadow")
    assert upload.wait() == 0
    assert pool.wait_for_status(1, JobStatus.COMPLETED)["ExitCode"] == 0
    assert sorted(os.listdir(pool.home.spool_folder / "1.0")) == ["input", "job.log"]


def test_an_input_that_cannot_be_spooled_leaves_no_job_behind(pool):
    pool.write("fine", "")
    os.mkfifo(pool.work / "pipe")
    text = "shell = true\ntransfer_input_files = $(name)\nqueue name in fine, pipe"
    error = spool(pool.start(), text, status=1).stderr
    assert "job 1.1" in error and "work/pipe" in error and "removed again" in error
    assert [job.integer("NumJobStarts") for job in pool.history()] == [0, 0]
    wait_for_no_spools(pool)


@pytest.mark.parametrize("line", ["universe = local", "should_transfer_files = NO", "output = $$(Name)"])
def test_what_cannot_be_spooled_is_refused_with_its_line(pool, line):
    error = spool(pool, f"shell = true\n{line}\nqueue", "-spool", "-dry-run", "-", status=1).stderr
    assert error.startswith("job.sub:2:") and "without -spool" in error
