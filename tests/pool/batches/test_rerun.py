"""pyrerun, and Pool.rerun."""

import pytest

import pybatchd
from pybatchd.common.job.codes import JobStatus
from support.jobs import submit_gated

# It fails while a file named after its argument exists.
SCRIPT = """
    #!/bin/sh
    echo "ran $1"
    echo "$1" >> runs
    [ ! -e "bad.$1" ]
    """


def sweep(pool, size, bad):
    pool.write("job.sh", SCRIPT)
    for proc in bad:
        pool.write(f"bad.{proc}", "")
    cluster = pool.submit(
        f"executable = job.sh\narguments = $(Process)\noutput = out.$(Cluster).$(Process)\nqueue {size}"
    )
    pool.wait_for_empty_queue()
    for name in ("job.sub", "runs"):
        (pool.work / name).unlink()
    return cluster


def rerun(pool, *words):
    cluster = int(pool.run("pyrerun", "-terse", *words).stdout.partition(".")[0])
    pool.wait_for_empty_queue()
    return sorted(pool.history(str(cluster)), key=lambda ad: ad["ProcId"])


def test_failed_jobs_run_again_with_their_arguments_and_files_and_the_latest_outcome_counts(running):
    cluster = sweep(running, 300, bad=[3, 4, 250])
    (running.work / "bad.4").unlink()
    (running.work / f"out.{cluster}.4").unlink()

    said = running.run("pyrerun", cluster, "request_memory=200M").stdout
    assert said == (
        f"Rerunning {cluster}.3-4, {cluster}.250.\n3 job(s) submitted to cluster {cluster + 1}.\n"
    )
    running.wait_for_empty_queue()
    assert sorted(running.read("runs").split()) == ["250", "3", "4"]
    assert running.read(f"out.{cluster}.4") == "ran 4\n"

    for proc in (3, 250):
        (running.work / f"bad.{proc}").unlink()
    again = rerun(running, cluster)
    assert [(ad["Args"], ad["RequestMemory"], ad["ExitCode"]) for ad in again] == [
        ("3", 200, 0),
        ("250", 200, 0),
    ]
    assert {ad["BatchNumber"] for ad in again} == {cluster}
    assert "no job has failed" in running.run("pyrerun", cluster, status=1).stderr


def test_removing_a_cluster_names_its_queued_reruns(running):
    cluster = sweep(running, 2, bad=[1])
    running.run("pyrerun", cluster, "requirements=false")

    said = running.run("pyrm", cluster, status=1).stderr
    assert f"cluster {cluster} has queued reruns" in said
    assert f"pyrm {cluster + 1}\n" in said
    assert "reruns" not in running.run("pyhold", cluster, cluster + 1, status=1).stderr
    running.run("pyrm", cluster + 1)
    running.wait_for_empty_queue()


def test_a_range_runs_again_whatever_its_outcome(running):
    cluster = sweep(running, 6, bad=[2])
    again = rerun(running, f"{cluster}.1-3", f"{cluster}.3")
    assert [(ad["Args"], ad["ExitCode"]) for ad in again] == [("1", 0), ("2", 1), ("3", 0)]


def test_an_expression_that_reads_the_jobs_id_keeps_its_value(running):
    cluster = running.submit(
        "executable = /bin/echo\narguments = ProcId $$([MY.ProcId*2])\noutput = out.$$([ProcId])\n"
        "request_memory = 100 + ProcId\nqueue 3"
    )
    running.wait_for_empty_queue()
    (running.work / "out.2").unlink()
    (again,) = rerun(running, f"{cluster}.2")
    assert (running.read("out.0"), running.read("out.2")) == ("ProcId 0\n", "ProcId 4\n")
    assert again.integer("RequestMemory") == 102


def test_a_rerun_begins_with_none_of_its_earlier_runs_records(running):
    running.write("job.sh", SCRIPT)
    running.write("bad.0", "")
    cluster = running.submit("executable = job.sh\narguments = 0\nmax_retries = 1\nhold = true\nqueue")
    new = running.job(cluster)
    running.run("pyrelease", cluster)
    assert running.wait_for_history(cluster)["NumJobStarts"] == 2

    running.run("pyrerun", cluster, "max_running=0")
    again = running.job(cluster + 1)
    assert {*again} - {*new} == {"RerunOfCluster", "RerunOfProc", "JobMaxRunning"}
    differing = {name for name in new if name in again and new[name] != again[name]}
    assert differing <= {"ClusterId", "GlobalJobId", "QDate", "EnteredCurrentStatus", "JobStatus"}


def test_a_rerun_takes_the_cap_that_its_cluster_has_now_and_follows_its_edits(running):
    cluster = running.submit("shell = exit 1\nmax_running = 3\nqueue\nhold = true\nqueue")
    running.wait_for_history(cluster)
    running.run("pyqedit", cluster, "max_running", 0)
    running.run("pyrerun", cluster)
    assert running.job(cluster + 1)["JobMaxRunning"] == 0
    running.run("pyrm", cluster)
    running.run("pyqedit", cluster, "max_running", 1)
    assert running.wait_for_history(cluster + 1)["JobMaxRunning"] == 1


def test_a_job_that_is_queued_or_being_rerun_is_not_queued_twice(running):
    cluster = submit_gated(running, "arguments = 1")
    assert "have not ended" in running.run("pyrerun", f"{cluster}.0", status=1).stderr
    running.run("pyrm", cluster)
    running.wait_for_empty_queue()
    assert "-removed" in running.run("pyrerun", cluster, status=1).stderr
    running.run("pyrerun", "-removed", cluster)
    running.run("pyrerun", "-removed", cluster, status=1)
    assert len(running.queue()) == 1


def test_scattered_jobs_are_rerun_in_order_also_when_they_fill_several_pages(running):
    cluster = running.submit("executable = /bin/true\nhold = true\nqueue 1300")
    running.run("pyrm", cluster)
    running.wait_for_empty_queue()
    procs = range(0, 1300, 2)
    with pybatchd.Pool(running.home.path) as pool:
        again = pool.rerun([f"{cluster}.{proc}" for proc in reversed(procs)], requirements="false")
        jobs = pool.query(again, attributes="RerunOfProc")
    assert [job.attributes["RerunOfProc"] for job in jobs] == list(procs)


def test_a_bad_rerun_queues_nothing(running):
    cluster = sweep(running, 1, bad=[0])
    for words, problem in [
        (["99999"], "99999"),
        ([f"{cluster}.7"], "has no job"),
        ([f"{cluster}.9", f"{cluster}.0", f"{cluster}.7"], f"has no job {cluster}.7"),
        ([f"{cluster}.0-3", f"{cluster}.5-6"], f"has no job {cluster}.5"),
        (["alice"], "not a job id"),
        ([cluster, "request_memroy=2G"], "request_memory"),
        ([cluster, "Owner=1"], "protected"),
        ([cluster, "output=out.$(Process)"], "macro"),
    ]:
        assert problem in running.run("pyrerun", *words, status=1).stderr
    assert not running.queue() and not running.read("runs")


def test_a_spooled_job_sends_its_inputs_again_but_only_those_that_its_user_chose(running):
    running.write("word", "no\n")
    running.write("job.sub", "shell = grep yes word\ntransfer_input_files = word\noutput = out\nqueue 2")
    cluster = int(running.run("pysubmit", "-terse", "-spool", "job.sub").stdout.partition(".")[0])
    for proc in (0, 1):
        assert running.wait_for_status(f"{cluster}.{proc}", JobStatus.COMPLETED)["ExitCode"] == 1
    running.write("word", "yes, now\n")

    assert "files" in running.run("pyrerun", f"{cluster}.0", "output=other", status=1).stderr
    running.run("pyrerun", f"{cluster}.0")
    assert running.wait_for_status(cluster + 1, JobStatus.COMPLETED)["ExitCode"] == 0
    running.run("pytransfer_data", cluster + 1)
    assert running.read("out") == "yes, now\n"

    running.run("pyqedit", f"{cluster}.1", "PreserveRelativePaths", "true")
    assert "signature" in running.run("pyrerun", f"{cluster}.1", status=1).stderr


def test_the_api_reruns_waits_and_edits(running):
    running.write("job.sh", SCRIPT)
    running.write("bad.b", "")
    with pybatchd.Pool(running.home.path) as pool:
        first = pool.submit(
            executable="job.sh", items=[{"arguments": [name]} for name in "abc"], max_running=1
        )
        second = pool.submit(executable="job.sh", arguments=["last"], after=first)
        assert [job.status for job in pool.wait(second, timeout=30)] == ["held"]
        assert pool.edit(second, max_running=2, priority_step=3) == 1
        assert running.job(second.ids[0])["JobPrio"] == 3

        again = pool.rerun(first, arguments=["$x y"])
        assert [job.succeeded for job in pool.wait([again, second], timeout=30)] == [True, True]
        assert running.read("runs") == "a\nb\nc\n$x y\nlast\n"
        assert pool.rerun(first).ids == []
        with pytest.raises(pybatchd.Error, match="99999"):
            pool.submit(executable="job.sh", after=99999)
    assert running.job(second.ids[0])["JobStatus"] == JobStatus.COMPLETED
