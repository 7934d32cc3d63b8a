"""DAGs of jobs that do nothing: a chain beside a shell loop, and fans beside plain jobs."""

import contextlib
import os
import re
import select
import subprocess
import time
from typing import NamedTuple

import psutil
from benchmarks.measuring import Row, in_turn, running_pool, seconds
from benchmarks.short_jobs import job_rate

_SAMPLE_INTERVAL_S = 0.05


class Run(NamedTuple):
    seconds: float
    manager_mb: float


def chain_of(count):
    nodes = [f"JOB N{number} true.sub" for number in range(count)]
    return [*nodes, *(f"PARENT N{number - 1} CHILD N{number}" for number in range(1, count))]


def fan_of(count):
    middle = [f"N{number}" for number in range(count - 2)]
    nodes = [f"JOB {name} true.sub" for name in ("First", *middle, "Last")]
    return [*nodes, f"PARENT First CHILD {' '.join(middle)}", f"PARENT {' '.join(middle)} CHILD Last"]


def run_dag(lines):
    with running_pool() as pool:
        return run_in(pool, lines)


def run_in(pool, lines):
    """From the start of pysubmit_dag to the manager's exit."""
    pool.write("true.sub", "executable = /bin/true\nqueue")
    pool.write("flow.dag", "\n".join(lines))
    began, peak_bytes = time.monotonic(), 0
    cluster = int(re.search(r"cluster (\d+)", pool.run("pysubmit_dag", "flow.dag").stdout)[1])
    while not (pid := pool.home.pid(f"dagman-{cluster}")) and not pool.history(cluster):
        time.sleep(_SAMPLE_INTERVAL_S)
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        if pid:
            manager = psutil.Process(pid)
            with open(os.pidfd_open(pid), "rb", buffering=0) as exit_notice:
                while not select.select([exit_notice], [], [], _SAMPLE_INTERVAL_S)[0]:
                    peak_bytes = max(peak_bytes, manager.memory_info().rss)
    took, ad = time.monotonic() - began, pool.wait_for_history(cluster)
    assert (ad["ExitCode"], ad["DAG_NodesDone"]) == (0, ad["DAG_NodesTotal"])
    return Run(took, peak_bytes / 1e6)


def shell_loop_s(count):
    loop = ["sh", "-c", f"for i in $(seq {count}); do /bin/true; done"]
    return seconds(lambda: subprocess.run(loop, check=True))


def chain(options):
    count = options.scaled(500)
    times = in_turn(lambda: run_dag(chain_of(count)).seconds, lambda: shell_loop_s(count), options.rounds)
    result = f"{times} times a shell loop: {times.ours:.2f} s against {times.reference:.2f} s"
    yield Row(f"A chain of {count:,} DAG nodes", result, "10", times.median <= 10)


def fan(options):
    count = options.scaled(10_000)
    rates = in_turn(lambda: count / run_dag(fan_of(count)).seconds, lambda: job_rate(count), options.rounds)
    result = f"{rates} of plain jobs: {rates.ours:.0f} against {rates.reference:.0f} a second"
    yield Row(f"A fan of {count:,} DAG nodes", result, "0.5", rates.median >= 0.5)


def large_fan(options):
    """It takes minutes, so it runs once."""
    count = options.scaled(10_000)
    small, large = run_dag(fan_of(count)), run_dag(fan_of(10 * count))
    in_time, in_memory = large.seconds / small.seconds, large.manager_mb / small.manager_mb
    result = (
        f"{in_time:.1f} times the time ({large.seconds:.0f} s),"
        f" {in_memory:.1f} times the manager's memory ({large.manager_mb:.0f} MB)"
    )
    yield Row(f"A fan of {10 * count:,} nodes beside {count:,}", result, "12", max(in_time, in_memory) <= 12)
