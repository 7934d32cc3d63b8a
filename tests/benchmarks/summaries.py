"""The summary of a large batch beside that of a small one."""

import contextlib

from benchmarks.measuring import Row, in_turn, running_pool, seconds

import pybatchd

_FAILURES = 10


@contextlib.contextmanager
def _ended_batch(count):
    """Gives functions that time the summary of a batch of that size, by the command and by the API."""
    with running_pool() as pool, pybatchd.Pool(pool.home.path) as client:
        # The jobs that succeed are no-ops, so that a million of them end within a minute or so.
        lines = f"noop_job = true\nqueue {count - _FAILURES}\nnoop_job = false\nqueue {_FAILURES}"
        cluster = pool.submit(f"executable = /bin/false\narguments = $(Process)\n{lines}")
        pool.wait_for_empty_queue(60 + count / 1000)
        text = pool.run("pyhistory", cluster, "-summary").stdout
        assert f"{count:,}: {count - _FAILURES:,} succeeded, {_FAILURES} failed" in text
        yield {
            "`pyhistory -summary`": lambda: seconds(lambda: pool.run("pyhistory", cluster, "-summary")),
            "`Pool.summary`": lambda: min(seconds(lambda: client.summary(cluster)) for _ in range(20)),
        }


def summary(options):
    count = max(options.scaled(1_000_000), 100)
    with _ended_batch(count) as large, _ended_batch(100) as small:
        for way in large:
            times = in_turn(large[way], small[way], options.rounds)
            result = (
                f"{times} times that of 100: {times.ours * 1000:.1f} against {times.reference * 1000:.1f} ms"
            )
            yield Row(f"{way} of a batch of {count:,}", result, "3", times.median <= 3)
