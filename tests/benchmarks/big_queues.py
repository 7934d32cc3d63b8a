"""Queues and histories of a million jobs, beside small ones."""

import contextlib
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from benchmarks.measuring import Ratios, Row, in_turn, running_pool, seconds

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import CountJobs, QueryJobs, Selection
from pybatchd.common.submit import Context, read_submit
from pybatchd.daemons.schedd.model.job import COMPLETED, Cluster, Job
from pybatchd.daemons.schedd.model.records import Changes
from pybatchd.daemons.schedd.store.database import Store
from pybatchd.jobs.submit_request import submit
from pybatchd.rpc.connect import connect
from support.pool import Pool

# They stay idle, as on a pool that is busy with others' work.
_WAITING = "executable = /bin/true\nrequirements = TARGET.IsFree =?= true\n"
_SWEEP = f"{_WAITING}log = sweep.log\narguments = $(Process)\noutput = out.$(Process)\n"
_HISTORY_CLUSTER = 100
_LOOK_UPS = 200
_SUBMITTERS = 8


def _schedd_bytes(pool):
    return psutil.Process(pool.home.pid("schedd")).memory_info().rss


def _count(schedd):
    return sum(each.jobs for each in schedd.ask(CountJobs()).counts)


def _restart_s(pool, count):
    """From the start of the process to its first answer. The master's pause before a restart is left out."""
    pool.run("pymaster", "stop", "--fast")
    began = time.perf_counter()
    process = pool.start_alone("schedd")
    with connect(pool.home, "schedd") as schedd:
        assert _count(schedd) == count
    took = time.perf_counter() - began
    process.terminate()
    process.wait()
    pool.start()
    return took


def _other_jobs_rate(pool, count):
    pool.write("other.sub", f"executable = /bin/true\nlog = other.log\nqueue {count}")
    return count / seconds(lambda: (pool.run("pysubmit", "other.sub"), pool.run("pywait", "other.log")))


def _life_of_a_cluster(count, others):
    """Each step follows at once on the one before, so the others run while its events are being logged."""
    with running_pool() as pool:
        pool.write("sweep.sub", f"{_SWEEP}queue {count}")
        _other_jobs_rate(pool, 10)
        before = _schedd_bytes(pool)
        figures = {"pysubmit": seconds(lambda: pool.run("pysubmit", "sweep.sub"))}
        figures["pyq"] = seconds(lambda: pool.run("pyq"))
        figures["bytes"] = (_schedd_bytes(pool) - before) / count
        figures["beside"] = _other_jobs_rate(pool, others)
        figures["A restart"] = _restart_s(pool, count)
        figures["pyrm"] = seconds(lambda: pool.run("pyrm", "2"))
        figures["beside removal"] = _other_jobs_rate(pool, others)
        return figures


def million(options):
    count, others = options.scaled(1_000_000), options.scaled(3000)
    rounds = [
        (_life_of_a_cluster(100, others), _life_of_a_cluster(count, others)) for _ in range(options.rounds)
    ]

    def compared(name):
        small, large = ([each[name] for each in side] for side in zip(*rounds, strict=True))
        ratios = [b / a for a, b in zip(small, large, strict=True)]
        return Ratios(ratios, statistics.median(large), statistics.median(small))

    for name in ("pysubmit", "pyq", "A restart", "pyrm"):
        times = compared(name)
        result = f"{times} times that for 100 jobs: {times.ours:.2f} against {times.reference:.2f} s"
        yield Row(f"{name}, `queue {count}`", result, "3", times.median <= 3)
    for name, state in (("beside", "queued"), ("beside removal", "being removed")):
        rates = compared(name)
        result = f"{rates} of their usual rate: {rates.ours:.0f} against {rates.reference:.0f} a second"
        yield Row(f"Other jobs, with {count:,} {state}", result, "0.8", rates.median >= 0.8)
    size = compared("bytes").ours
    yield Row(f"Schedd memory, `queue {count}`", f"{size:.0f} bytes a job", "200", size <= 200)


def _submit_singly(pool, numbers):
    """Each job is a submit of its own. A few are under way at once, as when several scripts loop."""
    with ThreadPoolExecutor(_SUBMITTERS) as threads:
        list(
            threads.map(lambda turn: _submit_in_a_loop(pool, numbers[turn::_SUBMITTERS]), range(_SUBMITTERS))
        )


def _submit_in_a_loop(pool, numbers):
    context = Context(str(pool.work), {}, "user", time.time(), arch="X86_64", opsys="LINUX")
    with connect(pool.home, "schedd") as schedd:
        for n in numbers:
            text = f"{_WAITING}arguments = {n}\noutput = out.{n}\nrequest_memory = {n + 1}\nqueue"
            submit(
                pool.home,
                read_submit(text, "job.sub", context).clusters,
                lambda: contextlib.nullcontext(schedd),
            )


def _waits_during_a_listing(pool, count):
    waits = []
    listed = []
    listing = threading.Thread(
        target=lambda: listed.append(pool.run("pyq", "-nobatch", timeout_s=600).stdout)
    )
    with connect(pool.home, "schedd") as schedd:
        listing.start()
        while listing.is_alive():
            waits.append(seconds(lambda: schedd.ask(QueryJobs(Selection(["1.0"])))))
            listing.join(0.02)
    assert listed[0].count("\n") > count
    return waits


def one_by_one(options):
    """One round and no user log, since it is long. The first tenth of it is the reference."""
    count = options.scaled(100_000)
    tenth = count // 10
    with running_pool() as pool:
        empty = _schedd_bytes(pool)
        first_s = seconds(lambda: _submit_singly(pool, range(tenth)))
        first_bytes = _schedd_bytes(pool) - empty
        all_s = first_s + seconds(lambda: _submit_singly(pool, range(tenth, count)))
        all_bytes = _schedd_bytes(pool) - empty
        waits = _waits_during_a_listing(pool, count)
    work = f"{count:,} different jobs, one by one"
    yield Row(f"{work}: memory", f"{all_bytes / count:.0f} bytes a job", "4,000", all_bytes / count <= 4000)
    time_ratio, memory_ratio = all_s / first_s, all_bytes / first_bytes
    result = f"{time_ratio:.1f} times the time ({all_s:.0f} s) and {memory_ratio:.1f} times the memory"
    yield Row(f"{work}, against {tenth:,}", result, "12", max(time_ratio, memory_ratio) <= 12)
    result = f"{statistics.median(waits) * 1000:.0f} ms, and {max(waits) * 1000:.0f} ms at worst"
    yield Row("A small request during a full listing of them", result, "answered, within 1 s", max(waits) < 1)


def _fill_history(path, count):
    with contextlib.closing(Store(path)) as store:
        changes = Changes()
        for number in range(1, count // _HISTORY_CLUSTER + 1):
            cluster = Cluster(number, ClassAd({"ClusterId": number, "Cmd": "/bin/true"}), str(number), None)
            changes.clusters.append(cluster)
            for proc in range(_HISTORY_CLUSTER):
                ad = ClassAd({"ProcId": proc, "JobStatus": 4, "Out": f"out.{proc}", "Note": "x" * 400})
                changes.departed.append(Job(JobId(number, proc), cluster, ad, COMPLETED))
            if number % 100 == 0:
                store.commit(changes, count)
                changes = Changes()
        store.commit(changes, count)


@contextlib.contextmanager
def _schedd_with_history(count):
    """Gives a function that times look-ups of jobs from all over its history."""
    with tempfile.TemporaryDirectory() as folder:
        pool = Pool(Path(folder))
        _fill_history(pool.home.state_folder / "queue.sqlite", count)
        asked = iter(range(0, 2**62, 7919))

        def look_up(schedd):
            cluster, proc = divmod(next(asked) % (count - count % _HISTORY_CLUSTER), _HISTORY_CLUSTER)
            page = schedd.ask(QueryJobs(Selection([f"{cluster + 1}.{proc}"]), history=True))
            assert [ad["ProcId"] for ad in page.jobs] == [proc]

        try:
            pool.start_alone("schedd")
            with connect(pool.home, "schedd") as schedd:
                yield lambda: statistics.median(seconds(lambda: look_up(schedd)) for _ in range(_LOOK_UPS))
        finally:
            pool.close()


def history(options):
    count = max(options.scaled(1_000_000), 1000)
    with _schedd_with_history(count) as large, _schedd_with_history(1000) as small:
        times = in_turn(large, small, options.rounds)
    result = f"{times} times that at 1,000: {times.ours * 1000:.2f} against {times.reference * 1000:.2f} ms"
    yield Row(f"A look-up by id, {count:,} jobs in history", result, "2", times.median <= 2)
