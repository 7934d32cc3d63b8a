"""Measures DAGs on a throw-away pool, each beside its yardstick: `python tests/benchmarks/dags.py`."""

import argparse
import contextlib
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.measuring import running_pool

JOB = "executable = /bin/true\n"
TIMEOUT_S = 3600
SAMPLE_INTERVAL_S = 0.05


class Run(NamedTuple):
    seconds: float
    manager_cpu_s: float
    manager_mb: float


def chain(count):
    nodes = [f"JOB N{number} true.sub" for number in range(count)]
    return [*nodes, *(f"PARENT N{number - 1} CHILD N{number}" for number in range(1, count))]


def fan(count):
    middle = [f"N{number}" for number in range(count - 2)]
    nodes = [f"JOB {name} true.sub" for name in ("First", *middle, "Last")]
    return [*nodes, f"PARENT First CHILD {' '.join(middle)}", f"PARENT {' '.join(middle)} CHILD Last"]


def run_dag(pool, lines):
    """From the start of pysubmit_dag to the manager's exit."""
    pool.write("flow.dag", "\n".join(lines))
    began, peak_bytes = time.monotonic(), 0
    output = pool.run("pysubmit_dag", "flow.dag", timeout_s=TIMEOUT_S).stdout
    cluster = int(output.split("cluster ")[1].partition(".")[0])
    while not (pid := pool.home.pid(f"dagman-{cluster}")) and not pool.history(cluster):
        time.sleep(SAMPLE_INTERVAL_S)
    with contextlib.suppress(psutil.NoSuchProcess):
        manager = pid and psutil.Process(pid)
        while manager and manager.status() != psutil.STATUS_ZOMBIE:
            peak_bytes = max(peak_bytes, manager.memory_info().rss)
            time.sleep(SAMPLE_INTERVAL_S)
    seconds, ad = time.monotonic() - began, pool.wait_for_history(cluster)
    if ad["ExitCode"] or ad["DAG_NodesDone"] != ad["DAG_NodesTotal"]:
        sys.exit(f"The DAG failed:\n{pool.read('flow.dag.dagman.out')[-2000:]}")
    return Run(seconds, ad["RemoteUserCpu"] + ad["RemoteSysCpu"], peak_bytes / 2**20)


def run_plain(pool, count):
    """With a log, since a DAG's jobs have one too."""
    began = time.monotonic()
    pool.submit(f"{JOB}log = plain.log\nqueue {count}")
    pool.wait_for_empty_queue(TIMEOUT_S)
    return time.monotonic() - began


def run_shell_loop(count):
    began = time.monotonic()
    subprocess.run(["sh", "-c", f"for i in $(seq {count}); do /bin/true; done"], check=True)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chain", type=int, default=500, help="nodes in the chain")
    parser.add_argument("--fan", type=int, default=10_000, help="nodes in the fan")
    parser.add_argument("--large", type=int, default=100_000, help="nodes in the large fan; 0 leaves it out")
    sizes = parser.parse_args()
    with running_pool() as pool:
        pool.write("true.sub", f"{JOB}queue")

        loop_s, run = run_shell_loop(sizes.chain), run_dag(pool, chain(sizes.chain))
        print(
            f"chain of {sizes.chain}: {run.seconds:.2f} s, shell loop {loop_s:.2f} s:"
            f" {run.seconds / loop_s:.1f} times as long (manager CPU {run.manager_cpu_s:.2f} s)"
        )
        plain_s, small = run_plain(pool, sizes.fan), run_dag(pool, fan(sizes.fan))
        print(
            f"fan of {sizes.fan}: {sizes.fan / small.seconds:.0f} nodes/s,"
            f" plain {sizes.fan / plain_s:.0f} jobs/s:"
            f" {plain_s / small.seconds:.2f} of that rate (manager CPU {small.manager_cpu_s:.2f} s)"
        )
        if sizes.large:
            large = run_dag(pool, fan(sizes.large))
            print(
                f"fan of {sizes.large} beside {sizes.fan}: {large.seconds:.1f} s,"
                f" {large.seconds / small.seconds:.1f} times the time; manager {large.manager_mb:.0f} MB,"
                f" {large.manager_mb / small.manager_mb:.1f} times the memory"
            )


if __name__ == "__main__":
    main()
