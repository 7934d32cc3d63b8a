"""What the owner of a failed job is told."""

import fcntl
import os
import signal
import sys

import psutil
import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.runs import RunOutcome, StopCause, StopRun
from pybatchd.daemons.starter.execution.failure_report import TAIL_BYTES, tail_text
from support.waiting import wait_until


@pytest.mark.skipif(sys.version_info < (3, 11, 5), reason="this Python keeps its lock during vfork")
def test_a_stop_that_arrives_during_the_launch_sends_the_soft_signal(starter, pool):
    program = pool.write("job.sh", "#!/bin/sh\nexec sleep 600\n")
    # While we hold a lease on the file, whoever opens it waits in the kernel.
    with program.open("rb") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        run = starter.launch(Cmd=str(program), KillSig="SIGUSR1")
        wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the exec to begin")
        starter.startd.send(StopRun(run, StopCause.VACATE, 600.0, ""))
        wait_until(lambda: any(line["event"] == "job_stopping" for line in pool.log("starter")))
    ended = starter.ended(run)
    assert (ended.outcome, ended.exit_signal) == (RunOutcome.STOPPED, signal.SIGUSR1)


def test_a_stop_does_not_wait_for_a_job_whose_input_cannot_be_opened_yet(starter, pool):
    os.mkfifo(pool.work / "pipe")
    ended = starter.stop(starter.launch("touch ran", Out="pipe"))
    assert ended.outcome is RunOutcome.STOPPED and not (pool.work / "ran").exists()


@pytest.mark.parametrize("transfer", [False, True])
def test_a_failed_job_reports_the_end_of_its_stderr_and_a_good_one_does_not(both, transfer):
    failed = both.run("seq 5000 >&2; exit 3", Err="err", transfer=transfer)
    assert failed.stderr_tail.split("\n") == [str(number) for number in range(4991, 5001)]
    assert both.run("echo noise >&2", Err="err", transfer=transfer).stderr_tail == ""
    assert both.run("echo gone >&2; kill -9 $$", Err="err", transfer=transfer).stderr_tail == "gone"
    assert both.run("echo unkept >&2; exit 1", transfer=transfer).stderr_tail == ""


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"one\r\ntwo\r\n\r\n", "one\ntwo"),
        (b"10%\r50%\r99%\n\x1b[31mfailed\x1b[0m\x07\n", "99%\nfailed"),
        (b"caf\xe9\0", "caf\ufffd"),
        (b"x" * TAIL_BYTES, "..." + "x" * TAIL_BYTES),
        (b"x" * TAIL_BYTES + b"\nwhole", "whole"),
    ],
)
def test_the_tail_of_stderr_is_plain_text_in_whole_lines(data, text):
    assert tail_text(data) == text


def test_the_scripts_own_failure_comes_before_the_output_that_it_never_made(pool):
    pool.start().write("job.sh", "#!/bin/sh\necho 'no such sample' >&2\nexit 3\n")
    job = (
        "executable = job.sh\nerror = err\nshould_transfer_files = YES\ntransfer_output_files = result\nqueue"
    )
    held = pool.wait_for_status(pool.submit(job), JobStatus.HELD)
    assert held["HoldReason"].startswith('The job exited with code 3. Its stderr ends with "no such sample".')
    assert "cannot read result" in held["HoldReason"]
    assert (held["HoldReasonCode"], held["StderrTail"]) == (HoldCode.TRANSFER_OUTPUT_ERROR, "no such sample")
    assert not (pool.work / "result").exists()

    pool.write("job.sh", "#!/bin/sh\necho 1 > result\necho 2 > plot\n")
    cluster = pool.submit(f"optional_output_files = plot, core\n{job}")
    assert pool.wait_for_history(cluster)["ExitCode"] == 0
    assert (pool.read("result"), pool.read("plot")) == ("1\n", "2\n")
    assert not (pool.work / "core").exists()


def test_a_failure_is_not_reported_by_a_starter_that_is_ended_within_the_delay(bench, pool):
    bench.start_starter("STARTER_FAILURE_DELAY = 600")
    failing = bench.launch("exit 1")
    bench.started(failing)
    assert bench.run("true").exit_code == 0
    bench.starter.terminate()
    with pytest.raises(AssertionError, match="hung up"):
        bench.ended(failing)


def test_a_job_that_traps_the_signals_which_end_its_starter_is_not_reported_as_a_success(bench, pool):
    bench.start_starter("STARTER_FAILURE_DELAY = 600")
    trapping = bench.launch(f"trap 'exit 0' TERM; touch {pool.work}/ready; while :; do sleep 0.05; done")
    job = psutil.Process(bench.started(trapping).pid)
    wait_until((pool.work / "ready").exists, "the trap")

    bench.starter.send_signal(signal.SIGCONT)
    job.terminate()
    wait_until(lambda: not job.is_running(), "the job's end")
    bench.started(bench.launch("sleep 600"))
    bench.starter.terminate()

    with pytest.raises(AssertionError, match="hung up"):
        bench.ended(trapping)
