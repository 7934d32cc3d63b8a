"""A bad connection, log, disk or store costs only itself."""

import os
import random
import resource
import socket
import sqlite3
from contextlib import ExitStack, closing

import psutil
import pytest

from pybatchd.common.protocol.frames import PROTOCOL_VERSION, encode_frame
from pybatchd.common.protocol.messages.runs import RecallBundle
from pybatchd.daemons.runtime.net.connection_limits import MAX_UNAUTHENTICATED
from pybatchd.rpc.connect import ConnectionLostError, RefusedError, connect
from support.events import events_by_job
from support.jobs import submit_gated, wait_for_runs
from support.waiting import wait_until

LISTENERS = ["collector", "negotiator", "schedd", "shadow", "startd", "starter"]


def answer_to(address, data):
    """All that the daemon says before it hangs up."""
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        try:
            return connection.makefile("rb").read()
        except ConnectionResetError:
            return b""


def test_garbage_and_oversized_frames_cost_only_their_connection(pool):
    pool.start()
    pids = [
        wait_until(lambda name=name: pool.home.address(name) and pool.home.pid(name)) for name in LISTENERS
    ]
    noise = random.Random(1).randbytes(300)
    garbage = [
        noise,
        b"\xff\xff\xff\xff",
        b"\0\0\1\x2c" + noise,
        b"\0\0\0\1\xc0",
        b"\0\0\x08\0" + b"\x91" * 2048,
    ]

    for daemon in LISTENERS:
        for data in [*garbage, encode_frame("Hello", {"version": "x"}), encode_frame("Nonsense", {})]:
            assert b"Welcome" not in answer_to(pool.home.address(daemon), data)
        with connect(pool.home, daemon) as known:
            known.send(RecallBundle(bundle=1))
            with pytest.raises((RefusedError, ConnectionLostError)):
                known.receive()

    pool.submit("executable = /bin/true\nqueue")
    assert pool.wait_for_history("1.0")["ExitCode"] == 0
    assert [pool.home.pid(name) for name in LISTENERS] == pids


def test_a_caller_that_cannot_write_to_the_pools_folder_is_refused(pool):
    pool.start_alone("schedd")
    hello = encode_frame("Hello", {"version": PROTOCOL_VERSION, "role": "client", "proof": "0" * 32})

    answer = answer_to(pool.home.address("schedd"), hello + encode_frame("ReserveClusters", {"count": 1}))

    assert b"admits only" in answer and b"ClustersReserved" not in answer


def test_idle_connections_lock_nobody_out(pool):
    pool.start_alone("schedd")
    with ExitStack() as idlers:
        for _ in range(MAX_UNAUTHENTICATED + 50):
            idlers.enter_context(socket.create_connection(pool.home.address("schedd")))
        assert pool.submit("executable = /bin/true\nqueue") == 1


def test_an_unwritable_log_delays_no_job_and_gets_its_events_later(pool):
    pool.start()
    (pool.work / "logs").mkdir()
    pool.submit("executable = /bin/true\nlog = logs/job.log\nhold = true\nqueue")
    (pool.work / "logs" / "job.log").unlink()
    (pool.work / "logs").rmdir()

    pool.run("pyrelease", "1")

    assert pool.wait_for_history("1.0")["ExitCode"] == 0
    wait_until(lambda: "logs/job.log" in pool.run("pyq").stderr, "pyq to warn of the log")
    pool.kill("schedd")
    (pool.work / "logs").mkdir()
    wait_until(lambda: events_by_job(pool.read("logs/job.log")) == {"1.0": [13, 1, 5]}, "the events")


def test_a_full_disk_refuses_new_work_and_loses_nothing(pool):
    pool.start()
    submit_gated(pool, "arguments = 7")
    wait_for_runs(pool)
    schedd = psutil.Process(pool.home.pid("schedd"))
    unlimited = schedd.rlimit(resource.RLIMIT_FSIZE)

    schedd.rlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
    pool.write("go", "")
    pool.write("more.sub", "executable = /bin/true\nqueue")
    assert "cannot be written" in pool.run("pysubmit", "more.sub", status=1).stderr
    assert pool.run("pyq", "-af", "ClusterId").stdout == "1\n"
    schedd.rlimit(resource.RLIMIT_FSIZE, unlimited)

    job = pool.wait_for_history("1.0")
    assert (job["ExitCode"], job["NumJobStarts"], len(pool.history())) == (7, 1, 1)
    assert pool.home.pid("schedd") == schedd.pid


def stored_queue(pool):
    pool.start()
    pool.submit("executable = /bin/true\nhold = true\nqueue 2")
    pool.run("pymaster", "stop")
    return pool.home.state_folder / "queue.sqlite"


def test_a_status_outside_the_enum_cannot_be_stored(pool):
    path = stored_queue(pool)
    with closing(sqlite3.connect(path)) as store, pytest.raises(sqlite3.IntegrityError):
        store.execute("UPDATE jobs SET status = 6")

    pool.start()
    assert "protected" in pool.run("pyqedit", "1.0", "JobStatus", "99", status=1).stderr
    pool.write("bad.sub", "executable = /bin/true\n+JobStatus = 99\nqueue")
    pool.run("pysubmit", "bad.sub", status=1)
    assert [job["JobStatus"] for job in pool.queue()] == [5, 5]


def test_one_damaged_job_is_set_aside_and_the_others_run(pool):
    with closing(sqlite3.connect(stored_queue(pool))) as store, store:
        store.execute("UPDATE jobs SET ad = x'c1' WHERE proc = 0")

    pool.start()
    pool.run("pyrelease", "1.1")

    assert pool.wait_for_history("1.1")["ExitCode"] == 0
    assert "cannot be read" in pool.job("1.0")["HoldReason"]


@pytest.mark.parametrize("fault", ["damaged", "format"])
def test_a_damaged_or_newer_store_is_refused_and_left_untouched(pool, fault):
    path = stored_queue(pool)
    if fault == "damaged":
        path.write_bytes(os.urandom(8192))
    else:
        with closing(sqlite3.connect(path)) as store:
            store.execute("PRAGMA user_version = 999")
    before = path.read_bytes()

    complaint = pool.run("pymaster", "start", status=1).stderr

    assert fault in complaint and "queue.sqlite" in complaint
    assert path.read_bytes() == before
