"""Further kinds of batch, without targets. They show whether some feature makes short jobs slow."""

from benchmarks.batches import Batch, rate_row, run_batch, xargs_batch_rate
from benchmarks.measuring import in_turn, running_pool, seconds, xargs_rate

import pybatchd

_JOBS = 1000
_TRUE = "executable = /bin/true\n"
_BATCHES = (
    Batch("jobs, each with its own priority", f"{_TRUE}priority = $(item)"),
    Batch("jobs that ask for 1, 2 or 4 CPUs", f"{_TRUE}request_cpus = $(item)", items=("1", "2", "1", "4")),
    Batch(
        "jobs, each with its own environment and attribute", f"{_TRUE}environment = N=$(item)\n+N = $(item)"
    ),
    Batch("jobs with `max_idle = 20`", f"{_TRUE}max_idle = 20"),
    Batch("jobs with `$$()` in their arguments", f"{_TRUE}arguments = $$(Name) $$([NumJobStarts])"),
    Batch(
        "jobs with a `rank` and `requirements`", f"{_TRUE}rank = Memory\nrequirements = Memory > ProcId % 7"
    ),
    Batch(
        "jobs with `on_exit_hold` and `leave_in_queue`",
        f"{_TRUE}on_exit_hold = ExitCode > 3\nleave_in_queue = true",
    ),
    Batch("local-universe jobs", f"{_TRUE}universe = local"),
    Batch(
        "`shell` jobs that read `input`",
        "shell = wc -l\ninput = items.txt\noutput = out.$(item)",
        command=("sh", "-c", "wc -l < /etc/passwd > out.$0"),
    ),
    Batch(
        "jobs, one in a hundred of which takes half a second",
        "executable = /bin/sleep\narguments = $(item)",
        command=("/bin/sleep",),
        items=("0.5", *["0"] * 99),
    ),
)


def _rate_in_a_pool(count, work):
    with running_pool() as pool:
        return count / work(pool)


def _submit_singly(pool, count):
    with pybatchd.Pool(pool.home.path) as client:

        def submit_and_wait():
            submits = [client.submit(executable="/bin/true", arguments=[n]) for n in range(count)]
            assert [job.exit_code for job in client.wait(submits)] == [0] * count

        return seconds(submit_and_wait)


def variety(options):
    count = options.scaled(_JOBS)
    for batch in _BATCHES:
        rates = in_turn(
            lambda batch=batch: _rate_in_a_pool(count, lambda pool: run_batch(pool, batch, count)),
            lambda batch=batch: xargs_batch_rate(batch, count),
            options.rounds,
        )
        yield rate_row(f"{count:,} {batch.work}", rates, None)
    rates = in_turn(
        lambda: _rate_in_a_pool(count, lambda pool: _submit_singly(pool, count)),
        lambda: xargs_rate(count),
        options.rounds,
    )
    yield rate_row(f"{count:,} jobs, each its own submit from the Python API", rates, None)
