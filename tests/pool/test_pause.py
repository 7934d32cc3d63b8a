"""The switch for the person at the desk."""

from pybatchd.common.job.codes import JobStatus
from support.waiting import wait_until


def states(pool):
    return pool.run("pystatus", "-af", "State").stdout.split()


def test_a_pause_evicts_outlives_the_startd_and_ends_on_request_or_in_time(pool):
    cluster = pool.start().submit("executable = /bin/sleep\narguments = 600\nqueue")
    wait_until(lambda: pool.job(cluster).get("NumJobStarts") == 1, "the first start")
    pool.run("pymaster", "pause")
    pool.wait_for_status(cluster, JobStatus.IDLE)
    pool.kill("startd")
    pool.run("pymaster", "restart")
    wait_until(lambda: states(pool) == ["Drained"], "an empty machine")
    pool.run("pymaster", "resume")
    wait_until(lambda: pool.job(cluster)["NumJobStarts"] == 2, "a start after resuming")
    pool.run("pymaster", "pause", "--for", "1s")
    wait_until(lambda: pool.job(cluster)["NumJobStarts"] == 3, "a start once the time is over")


def test_the_switch_neither_replaces_nor_ends_a_drain(pool):
    pool.start().run("pydrain")
    assert "already draining" in pool.run("pymaster", "pause", status=1).stderr
    assert "pydrain -cancel" in pool.run("pymaster", "resume", status=1).stderr
    assert "--for needs a time" in pool.run("pymaster", "pause", "--for", "soon", status=1).stderr
