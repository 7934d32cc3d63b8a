"""Jobs that wait for earlier clusters."""

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.jobs import submit_gated, wait_for_runs

TRUE = "executable = /bin/true\n{}\nqueue {}"


def submit_with(pool, *flags):
    pool.write("next.sub", TRUE.format("", 1))
    return int(pool.run("pysubmit", "-terse", *flags, "next.sub").stdout.partition(".")[0])


def test_the_wait_outlasts_the_schedd_and_works_for_a_cluster_that_has_ended(running):
    first = submit_gated(running)
    second = submit_with(running, "-after", first)
    many = running.submit(TRUE.format(f"after = {first}, {second}", 400))
    wait_for_runs(running)
    running.kill("schedd")
    assert f"waits until cluster {first} has succeeded" in running.run("pyq", "-why", second).stdout
    assert not running.history(str(second), str(many))

    running.write("go", "")
    running.wait_for_empty_queue()
    assert [ad["ExitCode"] for ad in running.history(str(second), str(many))] == [0] * 401
    assert running.wait_for_history(submit_with(running, "-after", f"{first}.0"))["ExitCode"] == 0


def test_a_failure_holds_the_job_until_a_rerun_succeeds(running):
    first = running.submit("shell = test $(Process) = 0 -o -e fixed\nqueue 3")
    second = running.submit(TRUE.format(f"after = {first}\nperiodic_release = true", 1))
    assert running.wait_for_history(submit_with(running, "-after-any", first))["ExitCode"] == 0
    held = running.wait_for_status(second, JobStatus.HELD)
    assert held["HoldReasonCode"] == HoldCode.AWAITED_CLUSTER_FAILED
    assert f"cluster {first}, which failed: 2 failed of 3 jobs" in held["HoldReason"]
    assert "stays held" in running.run("pyrelease", second, status=1).stderr

    running.write("fixed", "")
    running.run("pyrerun", f"{first}.1")
    running.run("pywatch_q", second + 2)
    assert "1 failed of 3" in running.wait_for_status(second, JobStatus.HELD)["HoldReason"]
    running.run("pyrerun", first)
    assert running.wait_for_history(second)["ExitCode"] == 0


def test_an_edit_ends_the_wait_but_cannot_make_a_circle(running):
    first = running.submit(TRUE.format("hold = true", 1))
    second = submit_with(running, "-after", first)
    assert "earlier clusters" in running.run("pyqedit", first, "after", second, status=1).stderr
    running.run("pyrm", first)
    assert "1 removed" in running.wait_for_status(second, JobStatus.HELD)["HoldReason"]
    running.run("pyqedit", second, "after", "none")
    assert running.wait_for_history(second)["ExitCode"] == 0


def test_each_row_can_wait_for_a_cluster_of_its_own(running):
    held, done = running.submit(TRUE.format("hold = true", 1)), running.submit(TRUE.format("", 1))
    rows = "\n".join([str(held)] * 299 + [str(done)])
    cluster = running.submit(TRUE.format("after = $(earlier)", f"earlier from (\n{rows}\n)"))
    assert running.wait_for_history(f"{cluster}.299")["ExitCode"] == 0
    assert len(running.queue(str(cluster))) == 299


def test_an_id_that_is_unknown_or_no_cluster_is_refused(running):
    pair = running.submit(TRUE.format("hold = true", 2))
    running.write("next.sub", TRUE.format("", 1))
    for given, problem in [
        (99999, "no cluster 99999"),
        (pair + 2, f"no cluster {pair + 2}"),
        ("", "empty"),
        ("soon", "not the id"),
        (f"{pair}.0", "only one job"),
    ]:
        assert problem in running.run("pysubmit", "-after", given, "next.sub", status=1).stderr
    assert len(running.queue()) == 2
