"""The batch of `/bin/true` jobs in other settings, each beside the same batch on a plain pool."""

import contextlib
import platform
import tempfile
from pathlib import Path

from benchmarks.batches import rate_row
from benchmarks.measuring import SLOTS, Row, in_turn, running_pool, seconds
from benchmarks.short_jobs import check_log, job_rate, run_jobs

import pybatchd
from support.hosts import WITHOUT_STARTD, Lab

_JOBS = 5000


def _beside_plain_pool(options, work, our_rate):
    count = options.scaled(_JOBS)
    rates = in_turn(lambda: our_rate(count), lambda: job_rate(count), options.rounds)
    return rate_row(f"{count:,} `/bin/true` jobs {work}", rates, 0.8, "the plain rate")


def joined_host(options):
    def rate(count):
        # A Lab prints its daemons' logs when it closes.
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(None),
            Lab(Path(folder)) as lab,
        ):
            shared = "FILESYSTEM_DOMAIN = lab"
            lab.start(f"{WITHOUT_STARTD}\n{shared}")
            lab.join("node", config=f"NUM_CPUS = {SLOTS}\n{shared}")
            return count / run_jobs(lab.central, count)

    yield _beside_plain_pool(options, "on a joined host with shared files, over TLS", rate)


def run_through_api(pool, count):
    """Return the seconds from the call of `submit` to the return of `wait`."""
    jobs = []
    with pybatchd.Pool(pool.home.path) as client:
        keywords = {"executable": "/bin/true", "log": pool.work / "job.log", "count": count}
        took = seconds(lambda: jobs.extend(client.wait(client.submit(**keywords))))
    assert [job.exit_code for job in jobs] == [0] * count
    pool.run("pywait", "job.log")
    check_log(pool, count)
    return took


def api(options):
    def rate(count):
        with running_pool() as pool:
            return count / run_through_api(pool, count)

    yield _beside_plain_pool(options, "from the Python API", rate)


def _tracking_method(config):
    with running_pool(config) as pool:
        run_jobs(pool, 1)
        return next(entry["method"] for entry in pool.log("starter") if "method" in entry)


def tracking(options):
    # The C library decides whether jobs are created directly in their cgroups.
    library = " ".join(platform.libc_ver())
    for method, work in (("cgroup_v2", f"under cgroup v2, with {library}"), ("tree", "with no cgroup")):
        config = f"JOB_TRACKING = {method}"
        if _tracking_method(config) != method:
            yield Row(f"`/bin/true` jobs {work}", "this host gives the pool no cgroup v2", "0.8", None)
        else:
            yield _beside_plain_pool(
                options, work, lambda count, config=config: job_rate(count, config=config)
            )
