"""pyssh_to_job to a job on another host: how soon a shell opens, and how fast its pipes are."""

import contextlib
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measuring import Row, in_turn, seconds
from benchmarks.transfers import _plain_copy

from support.hosts import WITHOUT_STARTD, Lab

_SAMPLES = 11


@contextlib.contextmanager
def _running_job():
    # A lab prints its hosts' logs at the end.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None), Lab(Path(folder)) as lab:
        central, worker = lab.start(WITHOUT_STARTD).central, lab.join("worker")
        job = central.submit("executable = /bin/sleep\ntransfer_executable = false\narguments = 3600\nqueue")
        central.run("pyssh_to_job", "-auto-retry", job, "true")
        yield central, worker, job


def shell_opens(options):
    with _running_job() as (central, _, job):

        def typical(*command):
            return lambda: statistics.median(seconds(lambda: central.run(*command)) for _ in range(_SAMPLES))

        times = in_turn(typical("pyssh_to_job", job, "true"), typical("pyq"), options.rounds)
    result = f"{times} times `pyq`: {1000 * times.ours:.0f} against {1000 * times.reference:.0f} ms"
    yield Row("`pyssh_to_job JOB true` to another host, the whole process", result, "3", times.median <= 3)


def shell_pipe(options):
    megabytes = options.scaled(1000)
    with _running_job() as (central, worker, job):
        source, copy = central.work / "large", worker.work / "copy"
        with open(source, "wb") as file:
            file.writelines([os.urandom(10**6)] * megabytes)

        def rate(line):
            took = seconds(lambda: subprocess.run(line, shell=True, env=central.environment, check=True))
            assert copy.stat().st_size == source.stat().st_size
            copy.unlink()
            return megabytes / took

        lines = {
            "into": f"pyssh_to_job {job} 'cat > {copy}' < {source}",
            "out of": f"pyssh_to_job -no-stdin {job} cat {source} > {copy}",
        }
        rates = {
            way: in_turn(
                lambda line=line: rate(line),
                lambda: megabytes / _plain_copy(central, worker, source),
                options.rounds,
            )
            for way, line in lines.items()
        }
    for way, each in rates.items():
        result = f"{each} times a plain TLS copy's rate: {each.ours:.0f} against {each.reference:.0f} MB/s"
        yield Row(
            f"{megabytes:,} MB through a pipe {way} a job on another host",
            result,
            "0.25",
            each.median >= 0.25,
        )
