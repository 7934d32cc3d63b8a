"""A real starter runs a bundle's jobs in turn, and returns the rest whenever it breaks off."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import (
    ForgetBundles,
    RecallBundle,
    RunAnnounced,
    RunOutcome,
    StopCause,
)
from support.waiting import wait_until


def exit_codes(starter, runs):
    return [(fate := starter.fate(run)) and fate.exit_code for run in runs]


def test_runs_take_the_slot_in_order_each_with_its_own_ad_and_a_clean_folder(starter, pool):
    script = "echo $(grep ^ProcId $_CONDOR_JOB_AD) $(ls $TMPDIR) >> order; touch $TMPDIR/litter"
    first, runs = starter.launch_bundle([script] * 2)
    _, more = starter.launch_bundle([script], after=first)
    assert exit_codes(starter, runs + more) == [0, 0, 0]
    assert pool.read("order") == "ProcId = 0\nProcId = 1\nProcId = 0\n"
    assert starter.fate(runs[0]).started_at <= starter.fate(runs[0]).at <= starter.fate(runs[1]).started_at


def test_a_waiting_bundle_runs_with_its_own_ad_whether_or_not_it_equals_the_one_ahead(starter, pool):
    script, last = "echo $COLOUR $(grep ^Env $_CONDOR_JOB_AD) >> seen", ""
    for colour in ("red", "red", "blue"):
        last, runs = starter.launch_bundle([script], after=last, ClusterId=1, Environment=f"COLOUR={colour}")
        assert exit_codes(starter, runs) == [0]
    assert pool.read("seen").splitlines() == [
        f'{colour} Environment = "COLOUR={colour}"' for colour in ("red", "red", "blue")
    ]


def test_single_failures_do_not_end_a_bundle_but_three_in_a_row_do(starter):
    _, runs = starter.launch_bundle([f"echo oops >&2; exit {code}" for code in "1102340"], Err="err")
    assert exit_codes(starter, runs) == [1, 1, 0, 2, 3, 4, None]
    assert [starter.fate(run).stderr_tail for run in runs[1:3]] == ["oops", ""]


def test_a_job_that_cannot_start_is_held_and_the_rest_is_returned(starter):
    _, runs = starter.launch_bundle(["true", "true"], Cmd="/no/such/program")
    assert starter.fate(runs[0]).hold_code == HoldCode.FAILED_TO_CREATE_PROCESS
    assert starter.fate(runs[1]) is None


def test_a_job_that_lasts_is_announced_and_the_rest_of_its_claims_work_is_returned(starter):
    first, (short, long, last) = starter.launch_bundle(["true", "sleep 600", "true"])
    _, behind = starter.launch_bundle(["true"], after=first)
    assert exit_codes(starter, [short, last, *behind]) == [0, None, None]
    assert starter.heard(RunAnnounced, long).bundle == first
    starter.started(long)
    assert starter.stop(long, StopCause.REMOVE).outcome is RunOutcome.STOPPED


def test_after_a_recall_each_run_has_ended_is_returned_or_is_announced(starter, pool):
    name, runs = starter.launch_bundle(["echo >> ran; sleep 0.02"] * 30)
    starter.wait_for_text("ran")
    starter.startd.send(RecallBundle(name))
    codes = exit_codes(starter, runs)
    count = len(pool.read("ran"))
    assert count < len(runs) and codes == [0] * count + [None] * (len(runs) - count)


def test_the_next_starter_reports_what_ran_before_its_predecessor_was_killed(starter, pool):
    name, runs = starter.launch_bundle(["exit 3", "kill -9 $PPID; sleep 600", "true"])
    starter.starter.wait()
    here = starter.start_starter()
    assert here.bundles == here.ended == [name]
    exited, lost, returned = map(starter.fate, runs)
    assert (exited.outcome, exited.exit_code, returned) == (RunOutcome.EXITED, 3, None)
    assert lost.outcome is RunOutcome.LOST and lost.started_at >= exited.at

    starter.startd.send(ForgetBundles([name]))
    wait_until(lambda: not list((pool.home.worker_folder / "bundles").iterdir()))


def test_sandboxed_runs_get_their_inputs_and_deliver_their_outputs_together(both, pool):
    pool.write("in.txt", "data\n")
    scripts = [f"cp in.txt out.{number}" for number in range(3)]
    _, runs = both.launch_bundle(scripts, transfer=True, TransferInput="in.txt")
    fates = [both.fate(run) for run in runs]
    assert [(fate.outcome, fate.input_bytes, fate.output_bytes) for fate in fates] == [
        (RunOutcome.EXITED, 5, 5)
    ] * 3
    assert [pool.read(f"out.{number}") for number in range(3)] == ["data\n"] * 3
    assert not list(pool.home.execute_folder.glob("dir_*"))


def test_jobs_of_one_kind_get_their_own_values_of_an_expression(starter, pool):
    _, runs = starter.launch_bundle(["echo $N >> seen"] * 2, Environment=Expr('strcat("N=", ProcId)'))
    assert exit_codes(starter, runs) == [0, 0] and pool.read("seen") == "0\n1\n"


@pytest.mark.parametrize("size", [5, 200_000])
def test_streamed_output_is_whole_whether_or_not_it_fits_the_pipe(starter, pool, size):
    _, runs = starter.launch_bundle([f"head -c {size} /dev/zero"], Out="out", StreamOut=True)
    assert exit_codes(starter, runs) == [0] and pool.read("out") == "\0" * size


def test_an_ad_that_a_job_keeps_through_a_hard_link_is_not_overwritten_by_the_next_jobs(starter, pool):
    _, runs = starter.launch_bundle(["ln $_CONDOR_JOB_AD kept", "grep ^ProcId $_CONDOR_JOB_AD > next"])
    assert exit_codes(starter, runs) == [0, 0]
    assert "ProcId = 0\n" in pool.read("kept") and pool.read("next") == "ProcId = 1\n"
