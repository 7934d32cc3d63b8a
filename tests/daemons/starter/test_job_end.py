"""What is kept when a job exits, checkpoints or is stopped."""

import signal
import sys

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import RunOutcome, RunUpdate, StopCause, StopRun
from support.runs import is_gone
from support.waiting import wait_until

HOG = f"{sys.executable} -S -c \"import time; data = b'x' * (150 << 20); time.sleep(600)\""


def test_a_helper_gets_time_to_finish_but_a_stray_process_is_killed(bench, pool):
    bench.start_starter("JOB_HELPER_GRACE = 600")
    bench.start_shadow()
    bench.run("(sleep 0.1; echo late; echo made > result) &", transfer=True, Out="out")
    assert (pool.read("out"), pool.read("result")) == ("late\n", "made\n")

    run = bench.launch("sleep 600 & echo $! > stray.pid; echo $$ > first.pid", Out="out")
    stray, first = bench.process_in("stray.pid"), int(bench.wait_for_text("first.pid"))
    bench.started(run)
    wait_until(lambda: stray.ppid() != first)
    ended = bench.stop(run, StopCause.REMOVE, grace_s=0)
    assert (ended.outcome, ended.exit_code, is_gone(stray)) == (RunOutcome.EXITED, 0, True)


def test_a_held_or_removed_job_returns_its_streams_and_an_evicted_one_does_not(both, pool):
    def start(name):
        script = f"echo step; echo oops >&2; echo half > {name}.dat; echo > {pool.work}/{name}.up; sleep 600"
        run = both.launch(script, transfer=True, Out=f"{name}.out", Err=f"{name}.err")
        both.wait_for_text(f"{name}.up")
        return run

    for cause in StopCause:
        for grace_s in (0, 600):
            name = f"{cause}-{grace_s}"
            assert both.stop(start(name), cause, grace_s).outcome is RunOutcome.STOPPED
            returned = [pool.read(f"{name}.{ending}") for ending in ("out", "err", "dat")]
            assert returned == (["", "", ""] if cause is StopCause.VACATE else ["step\n", "oops\n", ""])


def test_a_job_that_is_held_during_its_eviction_returns_its_streams(both, pool):
    script = f"trap 'echo signal' TERM; cd {pool.work}; echo > up; until [ -e go ]; do sleep 0.02; done"
    run = both.launch(script, transfer=True, Out="out")
    both.wait_for_text("up")
    for cause in (StopCause.VACATE, StopCause.HOLD):
        both.startd.send(StopRun(run, cause, 600, "as the test asked"))
    both.run("true")
    pool.write("go", "")
    assert both.ended(run).outcome is RunOutcome.STOPPED and pool.read("out") == "signal\n"


def test_a_job_over_its_memory_returns_its_streams(both, pool):
    ended = both.run(f"echo step; exec {HOG}", transfer=True, Out="out", RequestMemory=40)
    assert (ended.hold_code, pool.read("out")) == (HoldCode.JOB_OUT_OF_RESOURCES, "step\n")


def test_a_peak_that_is_seen_only_after_the_exit_holds_no_successful_job(bench, pool):
    bench.start_starter("JOB_TRACKING = tree")
    hog = HOG.replace("600", "0")
    run = bench.launch(f"echo $$ > pid; until [ -e go ]; do sleep 0.02; done; {hog}", RequestMemory=40)
    job = bench.process_in("pid")
    with pool.paused("starter"):
        pool.write("go", "")
        wait_until(lambda: is_gone(job))
    ended = bench.ended(run)
    assert ended.outcome is RunOutcome.EXITED and ended.usage.peak_memory_kib > 150 * 1024


def test_only_the_stated_signal_is_a_checkpoint(both, pool):
    script = "[ -e state ] && echo finished > result && exit; touch state; kill -$1 $$"
    stated = {"SuccessCheckpointExitBySignal": True, "SuccessCheckpointExitSignal": int(signal.SIGUSR2)}

    ended = both.run(script, transfer=True, Arguments="USR1", TransferOutput="", **stated)
    assert (ended.outcome, ended.exit_signal) == (RunOutcome.EXITED, signal.SIGUSR1)

    run = both.launch(script, transfer=True, Arguments="USR2", **stated)
    both.heard(RunUpdate, run, lambda update: update.checkpoints == 1)
    assert (both.ended(run).exit_code, pool.read("result")) == (0, "finished\n")
