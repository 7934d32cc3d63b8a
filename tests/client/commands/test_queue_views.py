"""pyq and pyhistory on a real schedd. The pool has no startd, so jobs stay as they are."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.jobs.submit_request import submit
from pybatchd.rpc.connect import Target

DATE = r"[ \d]\d/\d[ \d] \d\d:\d\d"
JOB = "executable = /bin/sleep\narguments = 100\n"


@pytest.fixture
def queue(pool):
    pool.start_alone("schedd")
    return pool


def table(pool, *arguments):
    """The lines from the headings to the blank line, with dates masked and without the jobs' reasons."""
    text = pool.run("pyq", *arguments).stdout
    assert re.match(r"\n\n-- Schedd: \S+ : <127.0.0.1:\d+> @ \d\d/\d\d/\d\d \d\d:\d\d:\d\d\n", text)
    text = re.sub(r"(?m)  \[.*\]$", "", text)
    return re.sub(DATE, "MM/DD hh:mm", text[2:].partition("\n\n")[0]).splitlines()[1:]


def add_job(pool, **attributes):
    ad = {"Cmd": "/bin/true", "Iwd": str(pool.work), "JobUniverse": 5, "JobStatus": 1, **attributes}

    def expand(next_id):
        cluster = next_id()
        return [
            SimpleNamespace(id=cluster, ad=ClassAd({**ad, "ClusterId": cluster}), procs=[{}], templates=[])
        ]

    return submit(pool.home, expand)[0].id


def test_the_views_have_htcondors_layouts(queue):
    queue.submit(JOB + "queue 3")
    queue.submit(JOB + "batch_name = bn\nhold = true\nqueue 2")
    queue.submit(JOB + "batch_name = bn\nrequest_memory = 64\nqueue")
    queue.run("pyrm", "1.0")
    owner = queue.job("1.1")["Owner"]

    assert [line[max(8, len(owner)) :] for line in table(queue)] == [
        " BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD REMOVED  TOTAL JOB_IDS",
        " ID: 1       MM/DD hh:mm      _      _      2      _       1      3 1.1-2",
        " bn          MM/DD hh:mm      _      _      1      2       _      3 2.0 ... 3.0",
    ]
    assert table(queue, "1.2")[1].split()[-6:] == ["_", "_", "1", "1", "3", "1.2"]
    assert table(queue, "-nobatch", "-limit", 1) == [
        " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD",
        f"   1.1   {owner:<14} MM/DD hh:mm   0+00:00:00 I  0    0.0 sleep 100",
    ]
    assert table(queue, "-hold", "2.1") == [
        " ID      OWNER          HELD_SINCE  HOLD_REASON",
        f"   2.1   {owner:<14} MM/DD hh:mm submitted on hold at user's request",
    ]
    assert table(queue, "-idle", 2, 3) == [
        " ID      OWNER          UNIVERSE  CPUS MEMORY STARTS LAST_HOST",
        f"   3.0   {owner:<14} Vanilla      1     64      0 undefined",
    ]
    assert table(queue, "-run") == [" ID      OWNER            SUBMITTED     RUN_TIME HOST(S)"]
    assert table(queue, "-totals", 1) == [
        "Total for query: 2 jobs; 0 completed, 0 removed, 2 idle, 0 running, 0 held, 0 suspended",
        "Total for all users: 5 jobs; 0 completed, 0 removed, 3 idle, 0 running, 2 held, 0 suspended",
    ]


def test_parsl_and_law_can_read_the_queue_and_the_history(queue):
    queue.submit(JOB + "queue 4")
    queue.run("pyrm", "1.2")
    queue.run("pyrm", "1.3")
    assert queue.run("pyq", "1.0", "1.1", "1.2", "99.0", "-af:jr", "JobStatus").stdout == "1.0 1\n1.1 1\n"
    assert queue.run("pyq", "99", "no_such_owner", "-af", "JobStatus").stdout == ""
    blocks = queue.run("pyhistory", "1.2", "1.3", "-af:lng", "ProcId", "RemoteHost", "-limit", 2).stdout
    assert blocks == "\nProcId = 3\nRemoteHost = undefined\n\nProcId = 2\nRemoteHost = undefined\n"
    assert [ad["ProcId"] for ad in json.loads(queue.run("pyq", "-json", "-const", "ProcId > 0").stdout)] == [
        1
    ]


def test_history_is_read_in_either_direction_and_up_to_a_job(queue):
    queue.submit(JOB + "queue 4")
    for proc in range(4):
        queue.run("pyrm", f"1.{proc}")

    def procs(*arguments):
        return queue.run("pyhistory", *arguments, "-af", "ProcId").stdout.split()

    assert procs("-2") == ["3", "2"]
    assert procs("-forwards", "-match", 3) == ["0", "1", "2"]
    assert procs("-since", "1.1") == ["3", "2"]
    assert procs("-since", "ProcId == 1", "-constraint", "ProcId % 2 == 0") == ["2"]
    heading, row = queue.run("pyhistory", "1.0").stdout.splitlines()
    assert heading == " ID     OWNER          SUBMITTED    RUN_TIME    ST COMPLETED   CMD"
    assert (row.split()[0], row[heading.index("ST ")], row[heading.index("CMD") :]) == (
        "1.0",
        "X",
        "/bin/sleep 100",
    )


def test_clusters_with_one_batch_id_share_a_row(queue):
    for batch in ("night", "day", "night"):
        queue.submit(f"{JOB}batch_id = {batch}\nqueue")

    rows = [row.split() for row in table(queue)[1:]]

    assert [(row[2], row[8:]) for row in rows] == [
        ("night", ["2", "1.0", "...", "3.0"]),
        ("day", ["1", "2.0"]),
    ]


def test_a_dag_is_one_row_or_a_tree_and_its_scripts_stay_out_of_the_way(queue):
    top = add_job(queue, JobBatchName="flow.dag+1", DAG_NodesTotal=9, DAG_NodesDone=3, DAG_NodesFailed=1)
    inner = add_job(queue, DAGManJobId=top, DAGNodeName="S", DAG_NodesTotal=2, DAG_NodesDone=1)
    add_job(queue, DAGManJobId=top, DAGNodeName="B")
    add_job(queue, DAGManJobId=inner, DAGNodeName="X")
    script = add_job(queue, DAGManJobId=top, DAGNodeName="C", DAGScript="PRE")
    add_job(queue)

    heading, row = table(queue, top)
    assert heading.split()[3:] == ["DONE", "RUN", "IDLE", "FAILED", "TOTAL", "JOB_IDS"]
    assert row.split()[1:2] + row.split()[4:] == ["flow.dag+1", "4", "_", "2", "1", "11", "3.0", "...", "4.0"]
    tree = table(queue, "-dag", top)[2:]
    assert [line[:18].rstrip() for line in tree] == [
        "   2.0    |-S",
        "   4.0     |-X",
        "   3.0    |-B",
        "   5.0    |-C:PRE",
    ]
    assert queue.run("pyq", "-limit", 5, "-af", "ClusterId").stdout.split() == ["1", "2", "3", "4", "6"]
    assert queue.run("pyq", script, "-af", "DAGScript").stdout == "PRE\n"
    queue.run("pyrm", script)
    assert queue.run("pyhistory", "-af", "DAGScript").stdout == ""
    assert queue.run("pyhistory", "-dag", "-af", "DAGScript").stdout == "PRE\n"


def test_a_users_control_characters_never_reach_a_table(queue):
    trick = "a\x1b[2J\nb\x9b\udcff"
    add_job(queue, JobBatchName=trick, Arguments=trick)
    for view in ([], ["-nobatch"], ["-af:h", "JobBatchName"]):
        assert "a?[2J b??" in queue.run("pyq", *view).stdout
    assert queue.run("pyq", "-af", "JobBatchName").stdout == trick + "\n"


def test_a_query_goes_on_where_it_was_when_the_schedd_restarts(queue):
    queue.submit(JOB + "queue 12000")
    with ScheddClient(Target(queue.home)) as client:
        jobs = client.ads(Selection(), ["ProcId"])
        seen = [next(jobs)]
        queue.kill("schedd")
        queue.start_alone("schedd")
        seen += jobs
    assert [ad["ProcId"] for ad in seen] == list(range(12000))


def test_pyq_loads_nothing_heavy(queue):
    queue.submit(JOB + "queue")
    program = "import sys; from pybatchd.commands import pyq; pyq.main([]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=queue.environment, encoding="utf-8")
    assert "1 jobs" in loaded
    assert {"attr", "trio", "structlog", "pybatchd.common.classad.parser"}.isdisjoint(loaded.split())


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("pyq", "pymaster start"),
        ("pyq -pool far", "-pool"),
        ("pyq -global -name far", "-name"),
        ("pyq -why -af Owner", "-why"),
        ("pyq -constraint a+", "a+"),
        ("pyq 1.2.3", "1.2.3"),
        ("pyhistory -limit many", "many"),
    ],
)
def test_a_mistake_in_a_query_is_named(pool, line, named):
    assert named in pool.run(*line.split(), status=1).stderr
