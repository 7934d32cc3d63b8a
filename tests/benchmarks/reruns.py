"""pyrerun in a large batch beside a small one, and a chain of `after` jobs beside a DAG's."""

import contextlib

from benchmarks.dags import chain_of, run_dag
from benchmarks.measuring import Row, in_turn, running_pool, seconds

import pybatchd

_FAILURES = 10


@contextlib.contextmanager
def _ended_batch(count):
    """Gives a function that times pyrerun of the ten failed jobs in the middle of a batch of that size."""
    with running_pool() as pool:
        half = (count - _FAILURES) // 2
        # The jobs that succeed are no-ops, so that a million of them end within a minute or so.
        parts = (("true", half), ("false", _FAILURES), ("true", count - _FAILURES - half))
        lines = "".join(f"noop_job = {is_noop}\nqueue {size}\n" for is_noop, size in parts)
        cluster = pool.submit(f"executable = /bin/false\narguments = $(Process)\n{lines}")

        def timed():
            pool.wait_for_empty_queue(60 + count / 1000)
            said = []
            took = seconds(lambda: said.append(pool.run("pyrerun", cluster).stdout))
            assert f"{cluster}.{half}-{half + _FAILURES - 1}.\n{_FAILURES} job(s)" in said[0]
            return took

        timed()
        yield timed


def rerun(options):
    count = max(options.scaled(1_000_000), 100)
    with _ended_batch(count) as large, _ended_batch(100) as small:
        times = in_turn(large, small, options.rounds)
    result = f"{times} times that in 100: {times.ours * 1000:.0f} against {times.reference * 1000:.0f} ms"
    yield Row(f"`pyrerun` of {_FAILURES} jobs in a batch of {count:,}", result, "3", times.median <= 3)


def _run_chain(count):
    """From the first submit to the last job's end. The first job is held until all are queued."""
    with running_pool() as pool, pybatchd.Pool(pool.home.path) as client:

        def run():
            first = last = client.submit(executable="/bin/true", hold=True)
            for _ in range(count - 1):
                last = client.submit(executable="/bin/true", after=last)
            client.act("release", first)
            assert client.wait(last, timeout=60 + count)[0].succeeded

        return seconds(run)


def after_chain(options):
    count = options.scaled(500)
    times = in_turn(lambda: _run_chain(count), lambda: run_dag(chain_of(count)).seconds, options.rounds)
    result = f"{times} times a DAG's: {times.ours:.2f} s against {times.reference:.2f} s"
    yield Row(f"A chain of {count:,} `after` jobs, with their submits", result, "1", times.median <= 1)
