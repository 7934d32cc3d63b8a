"""Large clusters in a real pool."""

from pybatchd.common.job.codes import JobStatus
from support.events import events_by_job
from support.waiting import wait_until


def test_a_million_jobs_can_be_looked_at_edited_released_and_removed_across_a_crash(pool):
    pool.start()
    pool.write(
        "job.sub",
        "n = $(Process) * 2\nshell = echo $INT(n)\noutput = out.$(Process)\nhold = true\nqueue 1000000",
    )
    assert "1000000 job(s) submitted to cluster 1." in pool.run("pysubmit", "job.sub").stdout
    pool.run("pyqedit", "1.765432", "Out", '"chosen"')
    pool.kill("schedd")

    pool.run("pyrelease", "1.765432", "1.999999")
    pool.wait_for_history("1.765432")
    pool.wait_for_history("1.999999")
    assert (pool.read("chosen"), pool.read("out.999999")) == ("1530864\n", "1999998\n")
    assert "999998 held" in pool.run("pyq").stdout

    pool.run("pyrm", "1")
    assert pool.job("1.500000")["JobStatus"] == JobStatus.REMOVED


def test_max_materialize_runs_jobs_in_turn_and_pywait_waits_for_the_last(pool):
    pool.start("NUM_CPUS = 4")
    turn = "mkdir busy && echo $(name) >> order && rmdir busy"
    pool.submit(f"shell = {turn}\nlog = job.log\nmax_materialize = 1\nqueue name in (a b c d e f)")
    pool.run("pywait", "job.log")

    assert pool.read("order").split() == list("abcdef")
    assert list(events_by_job(pool.read("job.log")).values()) == [[0, 1, 5]] * 6


def test_a_missing_input_past_the_first_thousand_jobs_holds_that_job(pool):
    pool.start()
    pool.write("present", "x")
    pool.write("names", "present\n" * 1001 + "absent\n")
    files = "should_transfer_files = YES\ntransfer_input_files = $(name)"
    pool.submit(f"executable = /bin/true\n{files}\nhold = true\nqueue name from names")
    pool.run("pyrelease", "1.1000", "1.1001")

    assert pool.wait_for_history("1.1000")["ExitCode"] == 0
    wait_until(
        lambda: "absent" in pool.job("1.1001").string("HoldReason"), "the job to be held for its input"
    )
