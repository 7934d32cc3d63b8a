"""Jobs that do next to nothing, so that only the scheduler is measured."""

import os
import shutil
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import peers
from benchmarks.measuring import SLOTS, Row, beside, in_turn, not_installed, running_pool, seconds, xargs_rate

from support.events import events_by_job

_SMALL_FILE = "a small file\n" * 80
_COPYING_JOB = """
executable = /bin/cp
transfer_executable = false
arguments = in.txt out.$(Process)
should_transfer_files = YES
transfer_input_files = in.txt
"""


def run_jobs(pool, count, description="executable = /bin/true", queue=None, failures=0):
    """Return the seconds from the start of pysubmit to the return of pywait."""
    pool.write("job.sub", f"{description}\nlog = job.log\nqueue {queue or count}\n")
    took = seconds(
        lambda: (pool.run("pysubmit", "job.sub"), pool.run("pywait", "job.log", timeout_s=60 + count / 20))
    )
    check_log(pool, count, failures)
    return took


def check_log(pool, count, failures=0):
    """Check that each job ran once and that only `failures` of them failed, and delete the log."""
    log = pool.read("job.log")
    assert list(events_by_job(log).values()) == [[0, 1, 5]] * count
    assert log.count("Normal termination (return value 0)") == count - failures
    (pool.work / "job.log").unlink()


def run_copying_jobs(pool, count):
    pool.write("in.txt", _SMALL_FILE)
    took = run_jobs(pool, count, _COPYING_JOB)
    assert all(pool.read(f"out.{number}") == _SMALL_FILE for number in range(count))
    return took


def job_rate(count, description="executable = /bin/true", config=""):
    with running_pool(config) as pool:
        return count / run_jobs(pool, count, description)


def throughput(options):
    count = options.scaled(20_000)
    present = [peer for peer in (peers.HYPERQUEUE, peers.SLURM, peers.HTCONDOR) if peer.is_installed]

    def rate_of(peer):
        jobs = options.scaled(peer.jobs)
        return lambda: jobs / peer.measure("batch", jobs)

    references = {"xargs": lambda: xargs_rate(count)} | {peer.name: rate_of(peer) for peer in present}
    results = beside(lambda: job_rate(count), references, options.rounds)
    work = f"{count:,} `/bin/true` jobs"
    for name, least in (("xargs", 0.8), ("HyperQueue", 2), ("Slurm", 1), ("HTCondor", 1)):
        if rates := results.get(name):
            result = f"{rates} times its rate: {rates.ours:,.0f} against {rates.reference:,.0f} a second"
            yield Row(f"{work}, beside {name}", result, f"{least}", rates.median >= least)
        else:
            yield not_installed(f"{work}, beside {name}", name)


def sandboxes(options):
    count = options.scaled(3000)

    def ours():
        with running_pool() as pool:
            return count / run_copying_jobs(pool, count)

    rates = in_turn(ours, lambda: script_rate(count), options.rounds)
    result = f"{rates} times a plain script's rate: {rates.ours:,.0f} against {rates.reference:,.0f} a second"
    yield Row(f"{count:,} jobs with a sandbox and a small file each way", result, "0.9", rates.median >= 0.9)


def script_rate(count):
    def run_one(number):
        sandbox, name = home / f"sandbox{number}", f"out.{number}"
        sandbox.mkdir()
        shutil.copyfile(home / "in.txt", sandbox / "in.txt")
        subprocess.run(["/bin/cp", "in.txt", name], cwd=sandbox, check=True)
        shutil.copyfile(sandbox / name, home / f"{name}.part")
        _sync(home / f"{name}.part")
        os.rename(home / f"{name}.part", home / name)
        _sync(home)
        shutil.rmtree(sandbox)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(SLOTS) as threads:
        home = Path(folder)
        (home / "in.txt").write_text(_SMALL_FILE, encoding="utf-8")
        return count / seconds(lambda: list(threads.map(run_one, range(count))))


def _sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _busy_share(count, seconds_for):
    """Return how busy the slots are from the first start to the last.

    The time of a batch with one job for each slot is subtracted, which leaves out the beginning and the end.
    """
    one_round_s = statistics.median(seconds_for(SLOTS) for _ in range(3))
    return 0.1 * (count / SLOTS - 1) / (seconds_for(count) - one_round_s)


def busy_slots(options):
    """Only the 100 ms of sleep count as busy, not the start and exit of the process."""
    count = SLOTS * max(options.scaled(100), 2)

    def ours():
        with running_pool() as pool:
            return _busy_share(count, lambda n: run_jobs(pool, n, "executable = /bin/sleep\narguments = 0.1"))

    shares = in_turn(
        ours, lambda: _busy_share(count, lambda n: n / xargs_rate(n, "/bin/sleep", "0.1")), options.rounds
    )
    result = f"slots busy {shares.ours:.1%}, against {shares.reference:.1%} under xargs"
    is_met = shares.ours >= shares.reference - 0.005
    yield Row(
        f"{count:,} jobs of 100 ms, from the first start to the last", result, "within 0.5 points", is_met
    )
