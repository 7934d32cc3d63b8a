"""Functions here are defined inside their tests, so that they are pickled by value, as a notebook's are."""

import concurrent.futures
import importlib
import os
import sys
import threading
import time

import pytest

import pybatchd
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.jobs.schedd_client import MAX_WAIT_S
from pybatchd.rpc.connection import Connection
from support.hosts import Lab
from support.waiting import PATIENCE_S, wait_until


def stored(client):
    return list((client.home / "calls").glob("*/*"))


def test_a_call_is_a_job_with_its_own_requests_and_its_files_go_once_fetched(client, capsys):
    with client.executor(request_cpus=2) as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        future = executor.submit(lambda a, fn: print("hi") or (a + fn, sys.executable, os.getcwd()), 1, fn=2)
    assert stored(client) and capsys.readouterr().out == "hi\n"
    assert future.result() == (3, sys.executable, os.getcwd())
    assert not stored(client)
    (job,) = client.wait(future.job, attributes=["RequestCpus"])
    assert job.succeeded and job.attributes == {"RequestCpus": 2}


def test_an_exception_comes_back_as_its_own_class_with_its_traceback_after_the_retries(client, tmp_path):
    class Sour(Exception):
        pass

    def taste():
        with open(tmp_path / "tries", "ab") as tries:
            tries.write(b"x")
        raise Sour((tmp_path / "tries").stat().st_size)

    with client.executor(max_retries=1) as executor, pytest.raises(Sour, match="2") as raised:
        executor.submit(taste).result()
    assert f'File "{__file__}"' in str(raised.value.__cause__) and "raise Sour(" in str(
        raised.value.__cause__
    )


def test_map_makes_a_job_of_each_chunk_and_keeps_the_order(client):
    with client.executor() as executor:
        assert list(executor.map(abs, [])) == []
        assert list(executor.map(pow, range(7), [2] * 9, chunksize=3)) == [n * n for n in range(7)]
    assert len(client.wait(executor.batch_id)) == 3
    assert not stored(client)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_max_workers_caps_calls_that_are_submitted_one_by_one(client):
    def span():
        began = time.time()
        time.sleep(0.1)
        return began, time.time()

    with client.executor(max_workers=1) as executor:
        first, second = sorted(each.result() for each in [executor.submit(span), executor.submit(span)])
    assert first[1] <= second[0]


def test_a_new_executor_deletes_results_that_nobody_fetched_for_a_month(client, monkeypatch):
    with client.executor() as forgotten:
        forgotten.submit(abs, -1)
    with client.executor(hold=True) as waiting:
        held = waiting.submit(abs, -2)
        now = time.time()
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda: now + 31 * 86400)
            assert list(client.executor().map(abs, [])) == []
        with pytest.raises(pybatchd.Error, match="no unfetched calls"):
            client.futures(forgotten.batch_id)
        client.act("release", held.job)
        assert held.result(PATIENCE_S) == 2


def test_calls_that_come_one_after_another_are_one_batch_and_a_fetched_one_is_not_rerun(client):
    class Refused(Exception):
        def __init__(self, who, code):
            super().__init__(f"{who} refused")
            self.code = code

    def refuse():
        raise Refused("node3", 7)

    with client.executor() as executor:
        assert executor.submit(abs, -1).result() == 1
        error = (future := executor.submit(refuse)).exception()
    assert (type(error), str(error), error.code) == (Refused, "node3 refused", 7)
    counts = client.summary(executor.batch_id).counts
    assert (counts["succeeded"], counts["failed"]) == (1, 1)
    with pytest.raises(pybatchd.Error, match="Submit the call again"):
        client.rerun(future.job)


def test_cancelling_removes_a_running_job_and_wakes_those_who_wait(client):
    with client.executor() as executor:
        future = executor.submit(time.sleep, 1000)
        wait_until(future.running, "the call to run")
        assert future.cancel()
        assert concurrent.futures.wait([future], 0).done == {future}
    assert [job.status for job in client.wait(future.job)] == ["removed"]
    assert not stored(client)


def test_a_long_call_is_awaited_with_one_long_request_which_a_new_call_does_not_wait_for(client, monkeypatch):
    timeouts_s, send = [], Connection.send

    def note_and_send(connection, message):
        if isinstance(message, AwaitJobs):
            timeouts_s.append(message.timeout_s)
        send(connection, message)

    monkeypatch.setattr(Connection, "send", note_and_send)
    with client.executor() as executor:
        slow = executor.submit(time.sleep, 1000)
        wait_until(lambda: MAX_WAIT_S in timeouts_s, "the long request")
        assert len(timeouts_s) == 2
        assert executor.submit(abs, -1).result(MAX_WAIT_S / 2) == 1
        assert slow.cancel()


def test_a_map_that_times_out_removes_its_jobs(client):
    with client.executor(hold=True) as executor, pytest.raises(TimeoutError):
        list(executor.map(abs, [1, 2], timeout=0.2))
    assert [job.status for job in client.wait(executor.batch_id)] == ["removed"] * 2


def test_a_call_that_a_user_holds_is_waited_for_through_a_restart(client, running):
    with client.executor(hold=True) as executor:
        future = executor.submit(abs, -4)
        running.kill("schedd")
        assert not concurrent.futures.wait([future], 0.3).done
        client.act("release", future.job)
    assert future.result() == 4


def test_a_job_without_a_result_says_why(client, tmp_path, monkeypatch):
    with client.executor() as executor:
        died = executor.submit(os._exit, 3)
        unpicklable = executor.submit(lambda: threading.Lock())
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent" / "python"))
        never_began = executor.submit(abs, 1)
    assert "ended with exit code 3" in str(died.exception())
    assert "cannot pickle '_thread.lock'" in str(unpicklable.exception())
    with pytest.raises(pybatchd.Error, match=r"(?s)could not start your Python interpreter.*absent/python"):
        never_began.result()
    assert [job.status for job in client.wait(never_began.job, past_holds=True)] == ["removed"]
    assert not stored(client)


def test_mistakes_are_refused_and_leave_no_files(client):
    with pytest.raises(pybatchd.Error, match="sets output itself"):
        client.executor(output="mine.txt")
    with pytest.raises(pybatchd.Error, match="request_memory"):
        client.executor(request_memory="4 GG").submit(abs, 1)
    with pytest.raises(TypeError, match="cannot pickle"):
        client.executor().submit(abs, threading.Lock())
    assert not stored(client)


def test_the_calls_of_a_killed_caller_are_picked_up_once(client, running):
    script = """if True:
        import os, concurrent.futures, pybatchd
        executor = pybatchd.Pool().executor()
        executor.submit(abs, -1).result()
        concurrent.futures.wait([executor.submit(lambda: "ended, and not fetched")])
        executor.map(lambda n: n + 1, range(3), chunksize=2)
        print(executor.batch_id, flush=True)
        os.kill(os.getpid(), 9)
    """
    batch = running.run(sys.executable, "-c", script, status=-9).stdout.strip()
    results = [future.result(PATIENCE_S) for future in client.futures(batch)]
    assert results == ["ended, and not fetched", [1, 2], [3]]
    with pytest.raises(pybatchd.Error, match="no unfetched calls"):
        client.futures(batch)


def test_a_remote_users_calls_need_no_shared_files_and_stay_off_desktops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Lab(tmp_path) as lab:
        lab.start()
        # Mentioning KeyboardIdle makes a host a desktop.
        lab.join("desk", config="START = KeyboardIdle >= 0")
        laptop = lab.join("laptop", "--user", "ann")
        (tmp_path / "mine.py").write_text("def double(n): return 2 * n", encoding="utf-8")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            double = importlib.import_module("mine").double
        with pybatchd.Pool(laptop.home.path) as client:
            careful = client.executor().submit(abs, 1)
            with client.executor(desktops=True) as bare:
                lacking = bare.submit(double, 1)
            with client.executor(desktops=True, transfer_input_files=["mine.py"]) as equipped:
                assert equipped.submit(double, 21).result() == 42
            with pytest.raises(ModuleNotFoundError, match=r"'mine' for .*python.* on desk"):
                lacking.result()
            assert "IsDesktop" in laptop.run("pyq", "-why", careful.job).stdout
            assert careful.cancel()
