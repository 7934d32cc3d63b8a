"""What a pool costs while it does nothing, and whether work leaves it larger."""

import contextlib
import subprocess
import time

import psutil
from benchmarks.measuring import Row, running_pool
from benchmarks.short_jobs import run_jobs

from support.pool import SCRIPTS
from support.waiting import wait_until

_WATCH_S = 60
_BATCHES = 10
_SETTLE_S = 8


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


def waiting_pyruns(options):
    """Eight of their jobs run, and the others are idle. Each has an open pipe as its input."""
    count = options.scaled(200)
    with running_pool() as pool, contextlib.ExitStack() as stack:
        pyruns = []
        for number in range(1, count + 1):
            command = [SCRIPTS / "pyrun", "--", "/bin/sleep", "3600"]
            pyrun = subprocess.Popen(
                command, cwd=pool.work, env=pool.environment, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            stack.enter_context(pyrun)
            stack.callback(pyrun.terminate)
            pyruns.append(psutil.Process(pyrun.pid))
            wait_until(lambda number=number: pool.queue(number), "its job")
        time.sleep(_SETTLE_S)
        groups = ([psutil.Process(pool.home.pid("schedd"))], pyruns)
        before_s = list(map(_cpu_s, groups))
        time.sleep(_SETTLE_S)
        schedd, own = (
            (_cpu_s(each) - used_s) / _SETTLE_S for each, used_s in zip(groups, before_s, strict=True)
        )
        assert len(pool.queue()) == count
    result = f"{schedd:.1%} of a core in the schedd, and {own:.1%} in themselves"
    yield Row(f"{count} `pyrun`s that wait", result, "", None)
