"""Where the CPU time of one job goes, which is what bounds the rates."""

import os

import psutil
from benchmarks import batches, dags, short_jobs
from benchmarks.measuring import Row, running_pool, xargs_rate

_DAEMONS = ("schedd", "startd", "starter", "shadow")


def _cpu_s(pool):
    times = {name: psutil.Process(pool.home.pid(name)).cpu_times() for name in _DAEMONS}
    own = {name: each.user + each.system for name, each in times.items()}
    return own | {"the jobs": times["starter"].children_user + times["starter"].children_system}


def _in_pool(count, work):
    with running_pool() as pool:
        short_jobs.run_jobs(pool, 10)
        before = _cpu_s(pool)
        work(pool)
        each_ms = {name: 1000 * (used - before[name]) / count for name, used in _cpu_s(pool).items()}
    parts = ", ".join(f"{name} {ms:.2f}" for name, ms in each_ms.items())
    return f"{parts}: {sum(each_ms.values()):.2f} ms"


def _outside(count, work):
    before = sum(os.times()[:4])
    work(count)
    return f"{1000 * (sum(os.times()[:4]) - before) / count:.2f} ms"


def costs(options):
    jobs, nodes = options.scaled(10_000), options.scaled(2000)
    for name, count, ours, reference_name, reference in (
        ("A `/bin/true` job", jobs, lambda pool: short_jobs.run_jobs(pool, jobs), "xargs", xargs_rate),
        ("A line of `pyrun -j 64`", nodes, lambda pool: batches.run_pyrun(pool, nodes), "xargs", xargs_rate),
        (
            "A job with a sandbox",
            nodes,
            lambda pool: short_jobs.run_copying_jobs(pool, nodes),
            "the script",
            short_jobs.script_rate,
        ),
        (
            "A node of a chain, whose manager counts as a job",
            nodes,
            lambda pool: dags.run_in(pool, dags.chain_of(nodes)),
            "the shell loop",
            dags.shell_loop_s,
        ),
    ):
        yield Row(name, f"{_in_pool(count, ours)}; {reference_name} {_outside(count, reference)}", "", None)
