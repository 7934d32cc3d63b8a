"""Summaries, CSV, usage, explanations and a batch's message, as a user meets them in a real pool."""

import csv
import json
import shlex

import pytest

import pybatchd
from support.hosts import Lab, lines
from support.waiting import wait_until

SWEEP = """
    shell = echo "frame $(frame) is bad" >&2; test -e mended || exit $(code)
    error = err.$(frame)
    batch_name = {name}
    project_name = =mars
    queue from table rows.csv
    """


def sweep(pool, name, failures):
    rows = [f"{frame},3,x" for frame in range(failures)] + ['-1,0,"=SUM(A1,$$(Name))"', "-2,4,é"]
    pool.write("rows.csv", "\n".join(["frame,code,note", *rows]))
    cluster = pool.submit(SWEEP.format(name=name))
    pool.run("pywatch_q", cluster, status=2)
    return cluster


def test_failures_are_grouped_by_cause_until_a_rerun_mends_them(running):
    cluster = sweep(running, "shot", 40)

    summary = running.run("pyhistory", cluster, "-summary").stdout
    assert "42: 1 succeeded, 41 failed" in summary and len(summary.splitlines()) < 24
    assert "40 jobs failed: exit code 3\n    for example" in summary and ": frame -2 is bad\n" in summary
    assert summary == running.run("pyhistory", "-summary", "-batch-name", "shot").stdout
    why = running.run("pyq", "-why", cluster).stdout
    assert "and 35 more: failed" in why and f"  pyrerun {cluster}\n" in why and len(why.splitlines()) < 40

    running.write("mended", "")
    running.run("pyrerun", cluster)
    running.run("pywatch_q", cluster)
    assert "42: 42 succeeded (after 41 reruns)" in running.run("pyhistory", cluster, "-summary").stdout
    assert "pyrerun" not in running.run("pyq", "-why", cluster).stdout


def test_a_clusters_csv_and_failures_go_by_each_rows_latest_attempt(running):
    cluster = running.submit("shell = test -e row.$(n) -o $(n) = a\nbatch_name = latest\nqueue n in a b c")
    running.run("pywatch_q", cluster, status=2)
    running.write("row.b", "")
    reruns = []
    for _ in range(2):
        reruns.append(running.run("pyrerun", "-terse", cluster).stdout.partition(".")[0])
        running.run("pywatch_q", cluster, status=2)

    def rows(*words):
        table = csv.DictReader(running.run("pyhistory", "-csv", *words).stdout.splitlines())
        return sorted((row["n"], row["Outcome"], row["ClusterId"]) for row in table)

    latest = [("a", "succeeded", str(cluster)), ("b", "succeeded", reruns[0]), ("c", "failed", reruns[1])]
    assert rows(cluster) == rows("-batch-name", "latest") == rows(f"{cluster}-{reruns[1]}") == latest
    assert rows(cluster, "-failed") == latest[2:]
    assert rows(reruns[0]) == [latest[1], ("c", "failed", reruns[0])]
    with pybatchd.Pool(running.home.path) as pool:
        assert sorted(job.succeeded for job in pool.query(cluster, latest=True)) == [False, True, True]
    assert running.run("pywatch_q", f"{cluster}.0-1").stdout == f"ID: {cluster}.0-1: 2 of 2 done: succeeded\n"
    running.run("pywatch_q", f"{cluster}.1-2", status=2)


def test_pywatch_q_watches_only_those_named_jobs_that_are_in_the_named_batch(running):
    good = running.submit("executable = /bin/true\nbatch_name = good\nqueue")
    bad = running.submit("executable = /bin/false\nbatch_name = bad\nqueue")
    watched = running.run("pywatch_q", f"{good}.0", f"{bad}.0", "-batch-name", "good").stdout
    assert watched.endswith(f"ID: {good}.0: 1 of 1 done: succeeded\n") and f"{bad}.0" not in watched
    refusal = running.run("pywatch_q", f"{good}.0", "-batch-name", "bad", status=1).stderr
    assert 'none of the named jobs is in batch "bad"' in refusal
    running.run("pywatch_q", bad, status=2)


def test_csv_joins_each_rows_values_to_its_outcome_as_text(running):
    sweep(running, "joined", 1)

    def rows(*flags):
        text = running.run("pyhistory", "-csv", "-batch-name", "joined", *flags).stdout
        return sorted(
            (row["frame"], row["Outcome"], row["note"]) for row in csv.DictReader(text.splitlines())
        )

    failed = [("-2", "failed", "é"), ("0", "failed", "x")]
    assert rows() == [("-1", "succeeded", "'=SUM(A1,$$(Name))"), *failed]
    assert rows("-failed", "-since", "1d", "-global") == failed
    usage = running.run("pyusage", "-since", "1d", "-by", "project", "-csv").stdout
    assert usage.startswith("project,core_hours,gpu_hours,memory_gb_hours\n") and "\n'=mars,0.0" in usage


def test_the_api_gives_summaries_rows_and_usage(running):
    with pybatchd.Pool(running.home.path) as pool:
        items = [{"code": 0, "note": "a $(b) c"}, {"code": 5, "note": ""}]
        shell = pybatchd.Raw("sleep 0.2; exit $(code); echo '$(note)'")
        jobs = pool.submit(shell=shell, items=items, batch_name="api", project_name="venus", request_cpus=2)
        assert [job.row for job in pool.wait(jobs)] == [{**item, "code": str(item["code"])} for item in items]

        summary = pool.summary(jobs)
        assert (summary.result, summary.counts["failed"], summary.enough["request_cpus"]) == ("failed", 1, 1)
        assert [(each.cause, each.example) for each in summary.failures] == [("exit code 5", jobs.ids[1])]
        assert f"{summary}\n" == running.run("pyhistory", summary.id, "-summary").stdout
        assert [each.id for each in pool.batches("API", since="1h")] == [summary.id]
        (usage,) = (each for each in pool.usage(by=["project"]) if each["project"] == "venus")
        assert 0.8 <= usage["core_hours"] * 3600 < 60


def test_why_names_a_dags_failed_nodes(running):
    running.write("flow.dag", "JOB good {\nshell = true\n}\nJOB bad {\nshell = exit 9\n}\nRETRY bad 1")
    dag = running.run("pysubmit_dag", "flow.dag").stdout.split("cluster ")[1].partition(".")[0]
    running.run("pywatch_q", dag, status=2)

    summary = running.run("pyhistory", dag, "-summary").stdout
    assert "2: 1 done, 1 failed" in summary and "2: 1 succeeded, 1 failed" in summary
    for text in (summary, running.run("pyq", "-why", dag).stdout):
        assert "Node bad failed" in text and "status 9" in text
    table = csv.DictReader(running.run("pyhistory", dag, "-csv").stdout.splitlines())
    assert sorted((row["DAGNodeName"], row["Outcome"]) for row in table) == [
        ("bad", "failed"),
        ("good", "succeeded"),
    ]


def test_the_command_that_resumes_a_dag_has_all_its_files_and_limits(running):
    running.write("one.dag", "JOB a {\nshell = false\n}")
    running.write("the other.dag", "JOB b {\nshell = true\n}")
    said = running.run("pysubmit_dag", "-force", "-maxjobs", 3, "-max-running", 2, "one.dag", "the other.dag")
    dag = said.stdout.split("cluster ")[1].partition(".")[0]
    running.run("pywatch_q", dag, status=2)

    command = "pysubmit_dag one.dag 'the other.dag' -maxjobs 3 -max-running 2"
    assert f"`{command}`" in running.run("pyrerun", dag, status=1).stderr
    assert running.run("pyq", "-why", dag).stdout.endswith(f"  {command}\n")
    assert "Running rescue DAG 1" in running.run(*shlex.split(command)).stdout
    running.run("pywatch_q", dag, status=2)


def test_redoing_nodes_of_a_dag_that_still_runs_is_refused_as_such(running):
    running.write("held.dag", "JOB a {\nshell = true\nhold = true\n}")
    running.run("pysubmit_dag", "held.dag")
    assert "already running" in running.run("pysubmit_dag", "-rerun", "a", "held.dag", status=1).stderr


def test_why_says_that_own_jobs_are_ahead(running):
    first = running.submit("shell = sleep 600\nqueue 1000")
    later = running.submit("shell = true\nqueue")
    wait_until(
        lambda: f"own jobs are ahead of it: cluster {first}" in running.run("pyq", "-why", later).stdout,
        "the reason",
    )
    assert "own jobs" not in running.run("pyq", "-why", f"{first}.999").stdout


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("pyhistory 999999 -summary", "no record of cluster 999999"),
        ("pyhistory 1.0 -summary", "Name its cluster"),
        ("pyhistory -summary -batch-name nothing", 'no batch named "nothing"'),
        ("pyusage -by colour", "Choose from user"),
        ("pyusage -since soon", "-since cannot read"),
        ("pyusage -since 1h -until 2h", "ends before"),
    ],
)
def test_what_cannot_be_reported_is_refused(running, command, complaint):
    assert complaint in running.run(*command.split(), status=1).stderr


def test_a_batchs_message_survives_a_failing_hook_and_a_restart_and_is_mailed_once(pool):
    hook = pool.write("hook", f"#!/bin/sh\ncd {pool.work}; test -e mended && cat >> hooked\n")
    mail = pool.write("mail", f'#!/bin/sh\necho "$2" >> {pool.work}/mailed\n')
    pool.start(f"NOTIFY_HOOK = {hook}\nMAIL = {mail}")
    pool.submit("shell = exit $(Process)\nnotification = Batch\nqueue 3")
    wait_until(lambda: "notification_not_sent" in str(pool.log("shadow")), "the first try")
    pool.kill("schedd")
    pool.write("mended", "")
    wait_until(lambda: pool.read("hooked").endswith("\n"), "the message")

    (notice,) = map(json.loads, pool.read("hooked").splitlines())
    assert notice["event"] == "batch" and "3: 1 succeeded, 2 failed" in notice["text"]
    assert pool.read("mailed") == "[pybatchd] Batch 1: failed\n"


def test_a_batch_with_only_held_jobs_left_says_so_and_a_dags_message_names_its_failed_nodes(pool):
    hook = pool.write("hook", f"#!/bin/sh\ncat >> {pool.work}/hooked\n")
    pool.start(f"NOTIFY_HOOK = {hook}")
    pool.submit("shell = true\nhold = true\nnotification = Batch\nqueue")
    pool.submit("shell = exit $(Process)\non_exit_hold = ExitCode == 1\nnotification = Batch\nqueue 2")
    pool.write("flow.dag", "JOB bad {\nshell = exit 9\n}")
    pool.run("pysubmit_dag", "-notification", "batch", "flow.dag")
    wait_until(lambda: pool.read("hooked").count("\n") == 2, "the messages")
    pool.run("pyrm", 2)
    wait_until(lambda: pool.read("hooked").count("\n") == 3, "the last message")

    notices = {
        (each["job"], each["event"]): each for each in map(json.loads, pool.read("hooked").splitlines())
    }
    assert notices.keys() == {("2", "held"), ("2", "batch"), ("3", "batch")}
    assert "2: 1 succeeded, 1 held" in notices["2", "held"]["text"]
    assert "Node bad failed" in notices["3", "batch"]["text"]


@pytest.mark.slow
def test_usage_and_history_cover_all_submit_hosts_and_name_one_that_is_missing(tmp_path):
    with Lab(tmp_path) as lab:
        central = lab.start(config="").central
        desk = lab.join("desk", "--role", "submit")
        for host in (central, desk):
            host.wait_for_history(host.submit("shell = sleep 0.3\nproject_name = mars\nqueue"))

        usage = list(csv.DictReader(lines(central, "pyusage", "-by", "host,project", "-csv")))
        assert [(row["host"], row["project"]) for row in usage] == [("central", "mars"), ("desk", "mars")]
        assert all(float(row["core_hours"]) * 3600 >= 0.29 for row in usage)
        assert sorted(line.split()[0] for line in lines(desk, "pyhistory", "-global")[1:]) == [
            "central",
            "desk",
        ]

        desk.run("pymaster", "stop")
        assert "desk: " in central.run("pyusage", status=1).stderr
