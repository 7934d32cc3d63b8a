"""Batches as users write them, each beside xargs running the same programs."""

import subprocess
import tempfile
from typing import NamedTuple

from benchmarks.measuring import SLOTS, Row, in_turn, running_pool, seconds, xargs_rate
from benchmarks.short_jobs import run_jobs

_JOBS = 3000


class Batch(NamedTuple):
    work: str
    # The submit description. Each job's `$(item)` is one of `items`, which repeat, or else its number.
    description: str
    least: float = 0.6
    # The command to which xargs appends each item.
    command: tuple = ("/bin/true",)
    items: tuple = ()
    # The jobs with this item exit with 1.
    failing_item: str = ""


_BATCHES = {
    "rows": Batch(
        "rows, each with its arguments, `output` and `error`, and `getenv`",
        "executable = /bin/echo\narguments = $(item)\ngetenv = true\n"
        "output = out.$(item)\nerror = err.$(item)",
        least=0.7,
        command=("sh", "-c", "exec /bin/echo $0 > out.$0 2> err.$0"),
    ),
    "failures": Batch(
        "jobs, a tenth of which fail",
        "executable = /usr/bin/test\narguments = 0 -ne $(item)",
        command=("/usr/bin/test", "0", "-ne"),
        items=tuple("1234567890"),
        failing_item="0",
    ),
    "requests": Batch(
        "jobs with seven different `request_memory` values",
        "executable = /bin/true\nrequest_memory = $(item)",
        items=tuple(map(str, range(100, 450, 50))),
    ),
    "limits": Batch(
        "jobs with `concurrency_limits`", "executable = /bin/true\nconcurrency_limits = database"
    ),
    "policies": Batch(
        "jobs with `max_retries`, `periodic_hold` and a time limit",
        "executable = /bin/true\nmax_retries = 2\nperiodic_hold = RemoteWallClockTime > 3600\n"
        "allowed_execute_duration = 600",
    ),
}


def items_of(batch, count):
    return [batch.items[n % len(batch.items)] if batch.items else str(n) for n in range(count)]


def run_batch(pool, batch, count):
    items = items_of(batch, count)
    pool.write("items.txt", "\n".join(items))
    return run_jobs(pool, count, batch.description, "item from items.txt", items.count(batch.failing_item))


def _our_rate(batch, count):
    with running_pool() as pool:
        return count / run_batch(pool, batch, count)


def xargs_batch_rate(batch, count):
    command, lines = ["xargs", f"-P{SLOTS}", "-n1", *batch.command], "\n".join(items_of(batch, count))
    with tempfile.TemporaryDirectory() as folder:

        def run():
            status = subprocess.run(command, input=lines.encode(), cwd=folder, check=False).returncode
            assert status == (123 if batch.failing_item else 0)

        return count / seconds(run)


def rate_row(work, rates, least, reference="xargs"):
    result = f"{rates} times {reference}: {rates.ours:,.0f} against {rates.reference:,.0f} a second"
    return Row(work, result, f"{least or ''}", least and rates.median >= least)


def _benchmark(batch):
    def measure(options):
        count = options.scaled(_JOBS)
        rates = in_turn(
            lambda: _our_rate(batch, count), lambda: xargs_batch_rate(batch, count), options.rounds
        )
        yield rate_row(f"{count:,} {batch.work}", rates, batch.least)

    return measure


BENCHMARKS = {name: _benchmark(batch) for name, batch in _BATCHES.items()}


def run_pyrun(pool, count):
    """Return the seconds that `pyrun -j 64` takes for that many lines."""
    took = seconds(
        lambda: pool.run(
            "pyrun", "-j", "64", "--", "/bin/true", stdin="x\n" * count, timeout_s=60 + count / 20
        )
    )
    assert pool.run("pyhistory", "-limit", count, "-af", "ExitCode").stdout.split() == ["0"] * count
    return took


def pyrun(options):
    count = options.scaled(_JOBS)

    def ours():
        with running_pool() as pool:
            return count / run_pyrun(pool, count)

    rates = in_turn(ours, lambda: xargs_rate(count), options.rounds)
    yield rate_row(f"`pyrun -j 64` over {count:,} lines", rates, 0.6)
