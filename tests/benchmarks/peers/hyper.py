"""HyperQueue's embedded server, which keeps no journal."""

import contextlib
import multiprocessing
import statistics
import sys
import tempfile
import time

from benchmarks.measuring import IDLE_PAUSE_S, SLOTS, seconds
from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

# A worker forks the server's process from one thread. Several workers and a small server are fastest.
_WORKERS = 2
_TASKS_A_JOB = 2000


class _NotYetError(Exception):
    """Breaks out of `wait_for_jobs`, which would sleep for a second."""


def _serve(folder, is_ready, is_over):
    with LocalCluster(folder) as cluster:
        for _ in range(_WORKERS):
            cluster.start_worker(WorkerConfig(cores=SLOTS // _WORKERS))
        is_ready.set()
        is_over.wait()


@contextlib.contextmanager
def _client():
    context = multiprocessing.get_context("spawn")
    is_ready, is_over = context.Event(), context.Event()
    with tempfile.TemporaryDirectory() as folder:
        server = context.Process(target=_serve, args=(folder, is_ready, is_over), daemon=True)
        server.start()
        try:
            assert is_ready.wait(60)
            yield Client(folder)
        finally:
            is_over.set()
            server.join()


def _insist(progress):
    if not all(each["completed"] for each in progress.values()):
        raise _NotYetError


def _run(client, count, pause_s):
    job = Job()
    for _ in range(count):
        job.program(["/bin/true"], stdout=None, stderr=None)
    ids = []

    def submit_and_wait():
        ids.append(client.submit(job).id)
        while True:
            try:
                assert not client.connection.wait_for_jobs(ids, _insist)
                return
            except _NotYetError:
                time.sleep(pause_s)

    took = seconds(submit_and_wait)
    client.forget(ids[0])
    return took


def batch(client, count):
    return sum(_run(client, min(_TASKS_A_JOB, left), 0.02) for left in range(count, 0, -_TASKS_A_JOB))


def single(client, count):
    return statistics.median(time.sleep(IDLE_PAUSE_S) or _run(client, 1, 0.0001) for _ in range(count))


if __name__ == "__main__":
    with _client() as connected:
        batch(connected, 100)
        print({"batch": batch, "single": single}[sys.argv[1]](connected, int(sys.argv[2])))
