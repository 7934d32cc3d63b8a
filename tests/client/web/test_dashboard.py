"""What the dashboard says about one real pool, and does to it."""

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.rpc.connect import Target, list_schedds
from pybatchd.web import jobs
from pybatchd.web.pool_client import PoolClient, Visitor
from support.dags import Dags
from support.hosts import Lab
from support.waiting import wait_until
from support.web import Web

NEVER_RUNS = "executable = /bin/true\nrequirements = false\n"


def titles(job):
    return [moment["title"] for moment in job["timeline"]]


def test_a_running_job_shows_in_the_pool_on_its_machine_and_in_its_owners_share(web):
    web.pool.write("talk", "#!/bin/sh\nprintf 'caf\\351 %s' \"$1\"\nexec sleep 600")
    cluster = web.pool.submit("executable = talk\narguments = <b>\noutput = out\nrequest_cpus = 3\nqueue")

    web.wait_for(
        "pool", lambda pool: pool["cpus"] == {"used": 3, "total": 4} and pool["jobs"]["running"] == 1
    )
    [machine] = web.get("machines?search=busy")["machines"]
    assert web.get("machines?search=no-such-host")["machines"] == []
    slots = web.get(f"machine?name={machine['name']}")["slots"]
    assert [(slot["job"], slot["cpus"]) for slot in slots] == [("", 1), (f"{cluster}.0", 3)]
    web.wait_for("shares", lambda shares: [user["in_use"] for user in shares["users"]] == [3])
    web.wait_for(f"jobs/{cluster}.0/output?stream=stdout", lambda output: output["text"] == "caf\ufffd <b>")
    assert "`error =`" in web.get(f"jobs/{cluster}.0/output?stream=stderr")["note"]


@pytest.mark.parametrize(("log", "story"), [("log = story.log", ["Held", "Released"]), ("", [])])
def test_a_failed_jobs_timeline_comes_from_its_log_or_else_its_ad(web, log, story):
    web.pool.write("fail", "#!/bin/sh\nseq 20000 >&2\necho out of cheese >&2\nexit 3")
    web.pool.write("job.sub", f"executable = fail\nerror = err\n{log}\nrequirements = Go\nqueue")
    job = web.pool.run("pysubmit", "-terse", "job.sub").stdout.split()[0]
    assert web.post(f"jobs/{job}/hold") == {"message": "Held 1 job."}
    assert "via pyweb" in web.get(f"jobs/{job}")["remark"]
    web.pool.run("pyqedit", job, "Go", "true")
    web.post(f"jobs/{job}/release")

    ended = web.wait_for(
        f"jobs/{job}", lambda each: titles(each) == ["Submitted", *story, "Started", "Finished"]
    )
    assert (ended["state"], ended["timeline"][-1]["detail"]) == ("failed", "Exit status 3")
    assert "3" in " ".join(web.get(f"jobs/{job}/reason")["details"])
    output = web.get(f"jobs/{job}/output?stream=stderr")["text"]
    assert output.endswith("20000\nout of cheese\n")
    assert len(output) == 2**15


def test_a_job_that_changes_while_it_is_described_has_the_state_of_its_timeline(web, monkeypatch):
    cluster = web.pool.submit(f"{NEVER_RUNS}log = changing.log\nqueue")
    read_log = jobs.logged_events

    def read_log_after_a_hold(pool, job):
        web.pool.run("pyhold", cluster)
        wait_until(lambda: len(read_log(pool, job)) == 2, "the hold to be logged")
        return read_log(pool, job)

    monkeypatch.setattr(jobs, "logged_events", read_log_after_a_hold)
    job = jobs.describe_job(PoolClient(Target(web.pool.home), Visitor()), f"{cluster}.0")
    assert (job["state"], titles(job)) == ("held", ["Submitted", "Held"])


def test_clusters_of_one_batch_id_are_one_batch_as_in_pyq(web):
    first, _ = (web.pool.submit(f"{NEVER_RUNS}batch_id = sweep\nqueue 2") for _ in range(2))
    assert web.post(f"batches/{first}/hold") == {"message": "Held 4 jobs."}


def test_a_job_that_exits_with_its_success_exit_code_is_done(web):
    cluster = web.pool.submit("shell = exit 3\nsuccess_exit_code = 3\nlog = three.log\nqueue")

    job = web.wait_for(
        f"jobs/{cluster}.0", lambda each: titles(each)[-1] == "Finished" and each["remark"] == "Exit status 3"
    )
    assert (job["state"], job["timeline"][-1]["state"]) == ("succeeded", "done")


def test_a_dag_shows_each_nodes_state_while_it_runs_and_after_it_has_ended(web):
    dags = Dags(web.pool)
    manager = dags.start("""
        JOB first step.sub
        JOB bad step.sub
        JOB slow step.sub
        JOB doomed step.sub
        JOB last step.sub
        VARS bad words="code=1"
        VARS slow words="gate=open"
        PARENT first CHILD bad slow
        PARENT bad CHILD doomed
        PARENT slow CHILD last
    """)
    path = f"batches/{manager}/dag"

    def states(dag):
        return {node["name"]: node["state"] for node in dag["nodes"]}

    midway = {"first": "done", "bad": "failed", "slow": "running", "doomed": "futile", "last": "waiting"}
    dag = web.wait_for(path, lambda dag: states(dag) == midway)
    assert web.get(f"jobs/{dag['nodes'][0]['job']}")["node"] == "bad"
    assert dag["counts"] == dict.fromkeys(midway.values(), 1)
    assert states(web.get(f"{path}?box=0")) == {"first": "done"}

    web.pool.write("open", "")
    web.pool.wait_for_history(manager)
    assert states(web.get(path)) == midway | {"slow": "done", "last": "done"}
    web.pool.write("flow.dag", "JOB other step.sub")
    assert states(web.get(path)) == midway | {"slow": "done", "last": "done"}


def test_removing_a_sub_dag_leaves_its_parents_other_nodes_alone(web):
    web.pool.write("never.sub", f"{NEVER_RUNS}queue")
    web.pool.write("inner.dag", "JOB within never.sub")
    web.pool.write("outer.dag", "SUBDAG EXTERNAL inner inner.dag\nJOB beside never.sub")
    web.pool.run("pysubmit_dag", "outer.dag")
    [outer] = web.wait_for("batches?limit=1", lambda all: all["batches"][0]["counts"] == {"idle": 2})[
        "batches"
    ]
    clusters = {ad.string("DAGNodeName"): ad["ClusterId"] for ad in web.pool.queue()}

    assert web.post(f"batches/{clusters['inner']}/hold") == {"message": "Held the DAG inner and its 1 job."}
    web.post(f"batches/{clusters['inner']}/remove")
    web.pool.wait_for_history(clusters["within"])
    assert web.pool.job(clusters["beside"])["JobStatus"] == JobStatus.IDLE
    assert web.pool.job(outer["id"])["JobStatus"] == JobStatus.RUNNING


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("jobs/99999.0", 404),
        ("jobs/1", 400),
        ("jobs/1.0/output?stream=../../secret", 400),
        ("batches/-1", 400),
        ("batches/99999", 404),
        ("batches/99999/dag", 404),
        ("batches?since=yesterday", 400),
        ("batches/1/jobs?from=7", 400),
        ("usage?span=nan", 400),
        ("machine?name=%ff", 404),
        ("report?name=../master.log", 404),
    ],
)
def test_a_bad_request_is_answered_with_its_problem(shared_web, path, status):
    assert shared_web.get(path, status)["problem"]


def test_no_action_can_reach_more_jobs_than_it_names(web):
    cluster = web.pool.submit(f"{NEVER_RUNS}queue")
    for path in (
        f"jobs/{cluster}.0/force_remove",
        f"jobs/{cluster}/remove",
        "jobs/%20/remove",
        "batches/x/remove",
    ):
        web.post(path, 400)
    assert web.request(f"/api/jobs/{cluster}.0/remove").status == 405
    assert web.pool.job(cluster)["JobStatus"] == JobStatus.IDLE


def test_a_million_jobs_are_one_row_and_a_page_of_them(pool):
    cluster = pool.start().submit(f"{NEVER_RUNS}queue 1000000")
    with Web(pool) as web:
        web.wait_for("batches", lambda all: [each["counts"] for each in all["batches"]] == [{"idle": 10**6}])
        web.wait_for("pool", lambda pool: pool["jobs"] and pool["jobs"]["idle"] == 10**6)
        assert len(web.get(f"batches/{cluster}/jobs")["jobs"]) == 25
        assert web.get(f"jobs/{cluster}.999999")["state"] == "idle"


def test_a_jobs_files_are_read_only_on_its_own_submit_host(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start()
        desk = lab.join("desk", "--role", "submit")
        jobs = "executable = /bin/echo\narguments = hello\nuniverse = local\noutput = out\nqueue"
        desk.wait_for_history(desk.submit(jobs))
        [schedd] = [name for name in list_schedds(desk.home) if name.startswith("desk")]
        with Web(desk) as near, Web(lab.central, "-name", schedd) as far:
            assert near.get("jobs/1.0/output?stream=stdout")["text"] == "hello\n"
            assert far.get("jobs/1.0/output?stream=stdout") == {
                "text": "",
                "note": "this queue is another submit host's, so you can only read it.",
            }
