"""Jobs that do nothing, so that only the scheduler is measured."""

import psutil
from benchmarks.measuring import Row, in_turn, running_pool, seconds, xargs_rate

from support.events import events_by_job


def job_rate(count, description="executable = /bin/true"):
    """From the start of pysubmit to the return of pywait, in a fresh pool."""
    with running_pool() as pool:
        pool.write("job.sub", f"{description}\nlog = job.log\nqueue {count}\n")
        took = seconds(
            lambda: (
                pool.run("pysubmit", "job.sub"),
                pool.run("pywait", "job.log", timeout_s=60 + count / 20),
            )
        )
        log = pool.read("job.log")
        assert list(events_by_job(log).values()) == [[0, 1, 5]] * count
        assert log.count("Normal termination (return value 0)") == count
        return count / took


def throughput(options):
    count = options.scaled(5000)
    rates = in_turn(lambda: job_rate(count), lambda: xargs_rate(count), options.rounds)
    result = f"{rates} of xargs: {rates.ours:.0f} against {rates.reference:.0f} a second"
    yield Row(f"{count:,} /bin/true jobs, 8 slots", result, "0.25", rates.median >= 0.25)


def idle_memory(options):
    with running_pool() as pool:
        pool.submit("executable = /bin/true\nlog = job.log\nqueue 100")
        pool.run("pywait", "job.log")
        daemons = pool.processes()
        megabytes = sum(psutil.Process(each.pid).memory_info().rss for each in daemons) / 1e6
    yield Row(
        "An idle pool", f"{megabytes:.0f} MB resident in {len(daemons)} processes", "300 MB", megabytes < 300
    )
