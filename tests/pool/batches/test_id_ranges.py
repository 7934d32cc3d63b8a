"""Ranges of ids, such as 12.10-20, in the commands and in the API."""

import pytest

import pybatchd
from pybatchd.common.job.codes import JobStatus


@pytest.mark.parametrize("size", [30, 5000])
def test_a_range_selects_the_same_jobs_in_every_command(running, size):
    cluster = running.submit(f"executable = /bin/true\narguments = $(Process)\nhold = true\nqueue {size}")

    def procs(command, *words):
        return sorted(map(int, running.run(command, *words, "-af", "ProcId").stdout.split()))

    assert procs("pyq", f"{cluster}.10-12", f"{cluster}.11-{cluster}.13", f"{cluster}.2") == [
        2,
        10,
        11,
        12,
        13,
    ]
    assert procs("pyq", f"{cluster}.{size - 2}-999999999999") == [size - 2, size - 1]
    assert "for 3 matching" in running.run("pyqedit", f"{cluster}.20-22", "request_memory", "99").stdout
    assert procs("pyq", "-constraint", "RequestMemory == 99") == [20, 21, 22]
    assert "4 jobs" in running.run("pyprio", "+1", f"{cluster}.24-27").stdout
    running.run("pyrm", f"{cluster}.20-29", "-constraint", 'Args == "23" || Args == "19"')
    assert running.wait_for_history(f"{cluster}.23")["JobStatus"] == JobStatus.REMOVED

    assert (
        f"in range {cluster}.14-17 have been released" in running.run("pyrelease", f"{cluster}.14-17").stdout
    )
    with pybatchd.Pool(running.home.path) as pool:
        ended = pool.wait(f"{cluster}.14-17", past_holds=True, timeout=30)
    assert [(job.id, job.succeeded) for job in ended] == [(f"{cluster}.{n}", True) for n in range(14, 18)]
    assert procs("pyhistory", f"{cluster}.16-25") == [16, 17, 23]
    assert running.run("pyjob_status", f"{cluster}.14-17").stdout == "success\n"


def test_a_range_of_clusters_names_each_of_them(running):
    first, *_, last = (running.submit("executable = /bin/true\nhold = true\nqueue") for _ in range(3))
    running.run("pyrm", f"{first}-{first + 1}")
    assert [ad["ClusterId"] for ad in running.queue()] == [last]


def test_pywait_waits_for_a_range_only(running):
    cluster = running.submit("executable = /bin/true\nlog = job.log\nhold = true\nqueue 4")
    running.run("pyrelease", f"{cluster}.1-2")
    assert running.run("pywait", "-wait", "30", "job.log", f"{cluster}.1-2").stdout == "All jobs done.\n"


@pytest.mark.parametrize(
    ("word", "problem"),
    [("1.20-10", "ends before it begins"), ("1.0-2.5", "one cluster"), ("1-99999", "more than 10,000")],
)
def test_a_bad_range_is_refused(running, word, problem):
    assert problem in running.run("pyrm", word, status=1).stderr


@pytest.mark.parametrize("word", ["12", "12.3-7"])
def test_an_id_given_as_a_constraint_is_refused_and_does_not_select_every_job(running, word):
    assert "looks like a job's id" in running.run("pyrm", "-constraint", word, status=1).stderr
