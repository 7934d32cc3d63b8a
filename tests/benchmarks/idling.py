"""What a pool costs while it does nothing, and whether work leaves it larger."""

import time

import psutil
from benchmarks.measuring import Row, running_pool
from benchmarks.short_jobs import run_jobs

_WATCH_S = 60
_BATCHES = 10


def _daemons(pool):
    return [psutil.Process(each.pid) for each in pool.processes()]


def _resident_mb(pool):
    return sum(each.memory_info().rss for each in _daemons(pool)) / 1e6


def _cpu_s(daemons):
    return sum(sum(each.cpu_times()[:2]) for each in daemons)


def idle(options):
    with running_pool() as pool:
        run_jobs(pool, 100)
        daemons = _daemons(pool)
        before_s, watch_s = _cpu_s(daemons), options.scaled(_WATCH_S)
        time.sleep(watch_s)
        share = (_cpu_s(daemons) - before_s) / watch_s
        result = f"{share:.2%} of a core; {_resident_mb(pool):.0f} MB resident in {len(daemons)} processes"
    yield Row("An idle pool", result, "0.5%", share < 0.005)


def endurance(options):
    count = options.scaled(20_000)
    with running_pool() as pool:
        sizes = [run_jobs(pool, count) and _resident_mb(pool) for _ in range(_BATCHES)]
    # The first batches fill caches and the allocator's arenas.
    early, last = sizes[1], sizes[-1]
    result = f"{last:.0f} MB resident, against {early:.0f} MB after {2 * count:,}"
    yield Row(f"The pool after {_BATCHES * count:,} jobs", result, "flat, within 5%", last <= 1.05 * early)
