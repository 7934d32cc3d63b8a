import datetime
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pybatchd
from pybatchd import Raw
from pybatchd.common.job.arguments import split_arguments
from support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

AWKWARD = [
    *("", " padded ", "$(Cluster)", "$ENV(HOME)", "$$", "it's", '"', "'", '"\'"', "a,b", "# no comment"),
    *("two\nlines\r\n", "\nqueue 5\n", "ends in \\", "\\\n", "\x1f", "\t", "\u201ccurly\u201d", "\udcff"),
]
REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ.get('TEXT')]))"
PYTHON = {"executable": sys.executable, "transfer_executable": False}


def read(name):
    return Path(name).read_text(encoding="utf-8")


def test_a_job_is_submitted_and_awaited_on_one_connection(client, monkeypatch):
    client.wait(client.submit(executable="/bin/true"))
    monkeypatch.setattr("pybatchd.jobs.schedd_client.connect", None)
    monkeypatch.setattr("pybatchd.api.pool.load_config", None)

    submission = client.submit(shell="echo hello; exit 3", output=Path("out.txt"))
    (job,) = client.wait(submission)

    assert [job.id] == submission.ids
    assert (job.status, job.exit_code, job.signal, job.succeeded) == ("completed", 3, None, False)
    assert read("out.txt") == "hello\n"
    assert client.wait(job.id) == client.query(job, history=True) == [job]


def test_arguments_and_environment_arrive_as_written(client):
    text = "".join(AWKWARD)
    client.wait(
        client.submit(**PYTHON, arguments=["-c", REPORT, *AWKWARD], environment={"TEXT": text}, output="$(x)")
    )
    assert json.loads(read("$(x)")) == [AWKWARD, text]


def test_each_item_arrives_as_written(client):
    items = [
        {"arguments": ["-c", 'printf %s%s "$0" "$TEXT"', text], "environment": {"TEXT": text}}
        for text in AWKWARD
    ]
    jobs = client.wait(client.submit(executable="/bin/sh", output=Raw("$(Process).out"), items=items))
    assert [job.succeeded for job in jobs] == [True] * len(AWKWARD)
    assert [os.fsdecode(Path(f"{n}.out").read_bytes()) for n in range(len(jobs))] == [2 * t for t in AWKWARD]


def test_items_of_a_large_submit_arrive_as_written_too(client):
    texts = AWKWARD * 120
    jobs = client.submit(executable="/bin/true", hold=True, items=[{"arguments": [text]} for text in texts])
    ended = client.wait(jobs, attributes=["Arguments"])
    assert [job.id for job in ended] == jobs.ids
    assert [split_arguments(job.attributes["Arguments"]) for job in ended] == [[text] for text in texts]


def test_a_file_takes_keywords_and_items(client, running):
    running.write("job.sub", "executable = /bin/echo\narguments = $(word) $(Step) $(tail)\noutput = never")
    words = ["$(Cluster)", "", "C:\\"]
    items = ({"word": word} for word in words)
    jobs = client.submit("job.sub", items=items, count=2, tail="$x", output=Raw("$(Process).out"))
    assert len(client.wait(jobs)) == 6
    expected = [f"{word} {step} $x\n".lstrip() for word in words for step in (0, 1)]
    assert [read(f"{n}.out") for n in range(6)] == expected


def test_custom_attributes_keep_their_type(client):
    given = {"Text": 'say "$(x)"', "Number": 3, "Real": 2.0, "Truth": True}
    keywords = {f"+{name}": value for name, value in given.items()}
    jobs = client.submit(executable="/bin/true", hold=True, batch_name='"q"', **keywords)
    (job,) = client.query(jobs, attributes=[*given, "JobBatchName", "NoSuchThing"])
    assert repr(job.attributes) == repr(given | {"JobBatchName": '"q"'})
    assert isinstance(client.query(jobs, attributes="*")[0].attributes["Requirements"], Raw)


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"arguments": "a b"}, "takes a list"),
        ({"arguments": ["$$(Name)"]}, "filled in from the machine"),
        ({"arguments": ["a\0b"]}, "NUL"),
        ({"arguments": [None]}, "NoneType"),
        ({"output": "a\nqueue 9"}, "line break"),
        ({"output": " a"}, "white space"),
        ({"transfer_input_files": ["a,b"]}, "comma"),
        ({"environment": {"A=B": "c"}}, "equals sign"),
        ({"name": "it's"}, "would read its quotes"),
        ({"+Text": "a\nb"}, "no way to write"),
        ({"a b": "c"}, "cannot be a keyword"),
        ({"request_memory": "4 GG"}, "^`request_memory = 4 GG`.*unknown unit"),
        ({"count": -1}, "not a number of jobs"),
        ({"items": ["a"]}, "item 0: it is not a dict"),
        ({"items": [{0: "a"}]}, "item 0: 0 cannot be a keyword"),
        ({"items": [{"output": "a"}, {"error": "b"}]}, "item 1: its names differ"),
    ],
)
def test_what_cannot_arrive_as_written_is_refused(client, keywords, complaint):
    with pytest.raises(pybatchd.Error, match=complaint):
        client.submit(executable="/bin/true", hold=True, **keywords)
    assert client.query() == []


@pytest.mark.parametrize("limit", [-1, 2.5, "3"])
def test_a_limit_that_is_no_whole_number_is_refused(client, limit):
    for search in (client.query, client.batches):
        with pytest.raises(pybatchd.Error, match=f"limit={limit!r} is not a limit"):
            search(limit=limit)


def test_a_length_of_time_is_refused_as_a_time(client):
    with pytest.raises(pybatchd.Error, match=r"since=datetime.timedelta\(days=1\) is not a time"):
        client.batches(since=datetime.timedelta(days=1))


def test_a_misspelt_keyword_draws_a_warning(client):
    with pytest.warns(UserWarning, match="Did you mean output"):
        client.submit(executable="/bin/true", ouput="x")


def test_naming_no_jobs_never_means_all(client):
    client.submit(executable="/bin/true", hold=True)
    with pytest.warns(UserWarning, match="No jobs are queued"):
        nothing = client.submit(executable="/bin/true", items=[])
    assert (client.act("remove", nothing), client.query([]), client.wait([])) == (0, [], [])
    with pytest.raises(pybatchd.Error, match="no jobs were named"):
        client.act("remove")
    assert len(client.query()) == 1


@pytest.mark.parametrize("jobs", [b"12", 12.1, [12.1], "all", [None], True])
def test_what_only_looks_like_an_id_is_refused(client, jobs):
    with pytest.raises(pybatchd.Error, match="is not a job id"):
        client.act("remove", jobs)


def test_a_wait_ends_at_a_hold_unless_told_otherwise(client):
    jobs = client.submit(executable="/bin/true", hold=True, count=3)
    assert {(job.status, job.reason) for job in client.wait(jobs)} == {
        ("held", "submitted on hold at user's request")
    }
    with pytest.raises(TimeoutError):
        client.wait(jobs, past_holds=True, timeout=0.01)
    assert len(client.query(jobs, limit=2)) == 2

    with ThreadPoolExecutor(1) as threads:
        ended = threads.submit(client.wait, jobs, past_holds=True)
        assert client.act("remove", jobs.ids[0], reason="not needed") == 1
        assert client.act("release", constraint="JobStatus == 5") == 2
    assert [job.status for job in ended.result()] == ["removed", "completed", "completed"]
    assert "not needed" in ended.result()[0].reason


def test_a_wait_tells_signals_kept_jobs_and_unknown_ids(client):
    (job,) = client.wait(
        client.submit(shell="kill -9 $$", leave_in_queue="JobStatus == 4"), attributes=["NumJobStarts"]
    )
    assert (job.exit_code, job.signal, job.attributes) == (None, 9, {"NumJobStarts": 1})
    with pytest.raises(pybatchd.Error, match="999999 is in neither"):
        client.wait([job, 999999])


def test_a_wait_outlives_the_schedd(client, running):
    jobs = client.submit(shell="touch started; until [ -e go ]; do sleep 0.05; done")
    with ThreadPoolExecutor(1) as threads:
        ended = threads.submit(client.wait, jobs)
        wait_until(Path("started").exists)
        running.kill("schedd")
        Path("go").touch()
    assert ended.result()[0].succeeded


def test_events_are_followed_to_the_end(client):
    jobs = client.submit(shell="exit 2", log="job.log", hold=True)
    seen = []
    for event in client.events("job.log"):
        seen.append(event)
        if event.type == "submit":
            client.act("release", event.job)
    assert {"submit", "job_released", "execute"} <= {event.type for event in seen}
    assert (seen[-1].job, seen[-1].type, seen[-1].details["ReturnValue"]) == (*jobs.ids, "job_terminated", 2)


def test_a_dag_is_built_and_run(client):
    dag = pybatchd.Dag()
    flaky = dag.add("flaky", shell="[ -e tried ] || { touch tried; exit 1; }; echo one > a", retries=1)
    text = 'it\'s "$(JOB)" }'
    echo = dag.add("echo", executable="/bin/echo", arguments=[text], output="b")
    dag.add("join", after=[flaky, echo], executable="/bin/cat", arguments=["a", "b"], output="c")
    with pytest.raises(pybatchd.Error, match="not a node"):
        dag.add("late", after="nobody")
    with pytest.raises(pybatchd.Error, match="line break"):
        dag.add("sly", shell="true\n}\nJOB x y")

    (manager,) = client.wait(client.submit_dag(dag.write("flow.dag")))

    assert manager.succeeded
    assert read("c") == f"one\n{text}\n"


def test_a_temporary_pool_goes_even_if_its_user_is_killed(pool):
    script = """if True:
        import os, pybatchd
        with pybatchd.Pool.temporary(NUM_CPUS=3) as pool:
            assert pool.wait(pool.submit(executable="/bin/true", request_cpus=3))[0].succeeded
            pool.submit(shell="sleep 1000")
            print(pool.home, flush=True)
            os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=pool.environment, cwd=pool.work, stdout=subprocess.PIPE, text=True)
    assert "pybatchd-" in result.stdout
    wait_until(lambda: not pool.processes(), "the keeper to stop the pool")
    assert not os.path.exists(result.stdout.strip())


def test_a_temporary_pool_with_a_bad_setting_says_so():
    with pytest.raises(pybatchd.Error, match="NUM_CPUS"), pybatchd.Pool.temporary(NUM_CPUS="many"):
        pass
