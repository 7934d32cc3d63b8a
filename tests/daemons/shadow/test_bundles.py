"""A real starter and a real shadow move the small files of a bundle together."""

import pytest

from pybatchd.common.protocol.messages.runs import RunOutcome
from support.runs import Bench
from support.waiting import wait_until


@pytest.fixture
def bench(pool):
    bench = Bench(pool)
    bench.start_shadow()
    bench.start_starter()
    yield bench
    bench.close()


def run_all(bench, scripts, **attributes):
    """Return each script's result. On a slow machine some runs are returned, and those are sent again."""
    results = []
    while len(results) < len(scripts):
        _, runs = bench.launch_bundle(scripts[len(results) :], transfer=True, **attributes)
        results += filter(None, [bench.fate(run) for run in runs])
    return results


def drafts(pool):
    return list(pool.work.glob(".pybatchd-draft-*"))


def test_each_job_sees_the_input_that_an_earlier_job_of_its_bundle_replaced(bench, pool):
    pool.write("tally", "")
    run_all(bench, ["echo x >> tally"] * 4, TransferInput="tally")
    assert pool.read("tally") == "x\n" * 4

    run_all(
        bench, ["(cat tally; echo y) > new"] * 3, TransferInput="tally", TransferOutputRemaps="new = tally"
    )
    assert pool.read("tally") == "x\n" * 4 + "y\n" * 3


def test_a_job_finds_nothing_of_the_job_before_it_in_its_sandbox(bench, pool):
    pool.write("in", "data\n")
    look = "echo $(ls -A) $(cat in) $(grep -c ^junk .job.ad .machine.ad) $(stat -c %a .) > seen"
    messes = [
        "echo junk | tee -a .job.ad >> .machine.ad",
        "mkdir sub; rm in; chmod 755 .",
        "ln -sf ../x .job.ad",
    ]
    scripts = [f"{look}{number}; {mess}" for number, mess in enumerate([*messes, "true"])]
    run_all(bench, scripts, TransferInput="in")
    assert {pool.read(f"seen{number}") for number in range(4)} == {
        ".job.ad .machine.ad in data .job.ad:0 .machine.ad:0 700\n"
    }
    wait_until(lambda: not list(pool.home.execute_folder.iterdir()), "the sandboxes to be removed")


def test_an_output_that_cannot_be_written_holds_only_its_own_job(bench, pool):
    (pool.work / "taken").mkdir()
    results = run_all(bench, ["echo 1 > first", "echo 2 > taken", "echo 3 > last"])
    assert [each.outcome for each in results] == [RunOutcome.EXITED, RunOutcome.FAILED, RunOutcome.EXITED]
    assert "taken" in results[1].reason
    assert (pool.read("first"), pool.read("last"), drafts(pool)) == ("1\n", "3\n", [])


def launch_until_drafted(bench, pool, script):
    """Start a bundle, and return its run once the shadow has drafts and waits for the schedd's word."""
    pool.write("in", "")
    gate = pool.work / "gate"
    first = f"touch {gate}; while [ -e {gate} ]; do sleep 0.01; done; {script}"
    _, [run] = bench.launch_bundle([first], transfer=True, TransferInput="in")
    wait_until(gate.exists, "the first job to start")
    bench.schedd.gate.clear()
    gate.unlink()
    wait_until(lambda: drafts(pool), "a draft")
    return run


def test_the_outputs_of_a_run_that_was_given_up_meanwhile_are_dropped(bench, pool):
    run = launch_until_drafted(bench, pool, "echo late > result")
    del bench.jobs[run]
    bench.schedd.gate.set()
    assert bench.ended(run).outcome is RunOutcome.LOST
    assert not (pool.work / "result").exists() and not drafts(pool)


def test_a_new_shadow_deletes_the_drafts_of_the_one_that_died_and_no_others(bench, pool):
    run = launch_until_drafted(bench, pool, "echo late > result")
    pool.kill("shadow")
    del bench.jobs[run]
    foreign = pool.write(".pybatchd-draft-0123456789abcdef-1", "")
    bench.schedd.gate.set()
    bench.start_shadow()
    wait_until(lambda: drafts(pool) == [foreign], "the drafts to be deleted")
