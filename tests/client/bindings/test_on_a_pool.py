import pickle
import sys

import pytest

import pybatchd
from pybatchd.api.bindings import classad, classad2, htcondor, htcondor2
from support.shared_pool import module_pool, running  # noqa: F401
from support.waiting import wait_until

HELD = {"executable": "/bin/echo", "arguments": "$(word:none)", "hold": True}


@pytest.fixture(autouse=True)
def client(running, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PYBATCHD_HOME", str(running.home.path))
    with pybatchd.Pool() as client:
        yield client


def words(schedd, cluster):
    return [ad["Args"] for ad in schedd.query(f"ClusterId == {cluster}", ["Args"])]


def test_a_job_is_submitted_edited_released_followed_and_found_in_history(client):
    schedd = htcondor2.Schedd(htcondor2.Collector().locate(htcondor2.DaemonTypes.Schedd))
    result = schedd.submit(htcondor2.Submit(HELD, log="log", output="out"), count=2)
    cluster = result.cluster()
    assert (result.num_procs(), result.clusterad()["ClusterId"]) == (2, cluster)
    assert schedd.edit(cluster, "Args", classad2.quote("edited")) == 2
    assert schedd.act(htcondor2.JobAction.Remove, [])["TotalSuccess"] == 0
    assert schedd.act(htcondor2.JobAction.Remove, "")["TotalSuccess"] == 0
    assert schedd.act(htcondor2.JobAction.Remove, f"{cluster}.5-900")["TotalSuccess"] == 0
    removed = schedd.act(htcondor2.JobAction.Remove, [f"{cluster}.1", f"{cluster}.7"], "enough")
    assert (removed["TotalSuccess"], removed["TotalNotFound"]) == (1, 1)
    client.wait(f"{cluster}.1", past_holds=True)
    schedd.act(htcondor2.JobAction.Release, classad2.ExprTree(f"ClusterId == {cluster}"))

    with htcondor2.JobEventLog("log") as log:
        assert next(log.events(60)).type == htcondor2.JobEventType.SUBMIT
        pickled = pickle.dumps(log)
    with pickle.loads(pickled) as log:
        kinds = []
        while (event := next(log.events(60))).type != htcondor2.JobEventType.JOB_TERMINATED:
            kinds.append(event.type.name)
    assert (kinds.count("SUBMIT"), event.proc, event["ReturnValue"]) == (1, 0, 0)

    wait_until(lambda: not schedd.query(), "an empty queue")
    assert [ad["ProcId"] for ad in schedd.history(f"ClusterId == {cluster}", ["ProcId"])] == [0, 1]
    assert [ad["Args"] for ad in schedd.history(None, ["Args"], since=f"{cluster}.1")] == ["edited"]


@pytest.mark.parametrize(
    ("queue", "options", "expected"),
    [
        ("", {"itemdata": iter([{"word": "a b"}, {"word": "c"}]), "count": 2}, ["a b", "a b", "c", "c"]),
        ("word = $(Item)", {"itemdata": iter(["a", "b"])}, ["a", "b"]),
        ("queue word from (\n a\n b\n)", {}, ["a", "b"]),
        ("queue 5 word in (a, b)", {"count": 1}, ["a", "b"]),
        ("", {"queue": "2"}, ["none", "none"]),
    ],
)
def test_each_way_to_give_items_queues_them(queue, options, expected):
    schedd, description = htcondor2.Schedd(), htcondor2.Submit(f"{htcondor2.Submit(HELD)}{queue}")
    assert words(schedd, schedd.submit(description, **options).cluster()) == expected


def test_an_old_transaction_queues_all_or_nothing():
    schedd = htcondor.Schedd()
    with pytest.raises(KeyError), schedd.transaction() as transaction:
        htcondor.Submit(HELD).queue(transaction)
        raise KeyError
    assert list(schedd.xquery()) == []
    with schedd.transaction() as transaction:
        first = htcondor.Submit(HELD | {"word": b"bytes", "+Sum": "1 + ProcId"}).queue(transaction)
        second = htcondor.Submit(HELD).queue_with_itemdata(transaction, 1, iter([{"word": "x"}]))
    assert words(schedd, first) + words(schedd, second.cluster()) == ["bytes", "x"]
    ad = next(schedd.xquery(requirements=f"ClusterId == {first}"))
    assert isinstance(ad, classad.ClassAd) and int(ad["Sum"]) == ad["Sum"].eval() == 1


def test_a_dag_runs_from_its_description(client, running):  # noqa: F811
    running.write("flow.dag", "JOB a {\n shell = touch made\n}\n")
    result = htcondor2.Schedd().submit(htcondor2.Submit.from_dag("flow.dag", {"force": 1, "maxjobs": 1}))
    assert client.wait(result.cluster())[0].succeeded and (running.work / "made").exists()


def test_the_collector_and_the_settings_describe_the_pool():
    collector = htcondor2.Collector()
    slots = wait_until(lambda: collector.query(htcondor2.AdTypes.Startd, "PartitionableSlot"), "a slot")
    assert slots[0]["TotalCpus"] == htcondor2.param["NUM_CPUS"] == 4
    (schedd,) = wait_until(lambda: collector.locateAll(htcondor2.DaemonTypes.Schedd), "the schedd's ad")
    assert collector.locate(htcondor2.DaemonTypes.Schedd, schedd["Name"]) == schedd
    assert collector.locate(htcondor2.DaemonTypes.Schedd, "other") is None


def test_a_failure_raises_htcondors_exception_and_a_missing_member_is_named(tmp_path, monkeypatch):
    with pytest.raises(htcondor2.HTCondorException, match="request_memory"):
        htcondor2.Schedd().submit(htcondor2.Submit(HELD, request_memory="4 GG"))
    with pytest.raises(htcondor2.HTCondorException):
        htcondor2.Schedd().query("1 +")
    with pytest.raises(AttributeError, match=r"Schedd\.xquery is not part"):
        htcondor2.Schedd().xquery()
    with pytest.raises(AttributeError, match=r"htcondor\.SecMan is not part"):
        htcondor.SecMan()
    monkeypatch.setenv("PYBATCHD_HOME", str(tmp_path))
    with pytest.raises(htcondor.HTCondorLocateError):
        htcondor.Schedd()


def test_the_aliases_win_also_for_a_python_that_lacks_pybatchd(running, monkeypatch):  # noqa: F811
    running.run("pymaster", "aliases", "names")
    monkeypatch.setitem(running.environment, "PYTHONPATH", str(running.work / "names"))
    script = """if True:
        import classad, classad2, htcondor
        from htcondor2 import Schedd, version
        print(Schedd().query(), "pybatchd" in version(), classad2.ExprTree("1 + 1").eval())
    """
    for flags in ([], ["-S"]):
        assert running.run(sys.executable, *flags, "-c", script).stdout == "[] True 2\n"
