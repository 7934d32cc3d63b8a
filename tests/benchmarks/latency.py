"""How long a person waits: for a pool, a command and a single job."""

import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import peers
from benchmarks.measuring import IDLE_PAUSE_S, Row, in_turn, not_installed, running_pool, seconds

import pybatchd
from support.pool import Pool

_SAMPLES = 21


def _python(source):
    return seconds(lambda: subprocess.run([sys.executable, "-c", source], check=True))


def _typical(measure):
    return lambda: statistics.median(measure() for _ in range(_SAMPLES))


def _in_ms(times):
    return f"{1000 * times.ours:.1f} against {1000 * times.reference:.1f} ms"


def one_job(options):
    work = "One job on a pool that has just run one, submit to result"
    if not peers.HYPERQUEUE.is_installed:
        yield not_installed(work, "HyperQueue")
        return

    def ours():
        with running_pool() as pool, pybatchd.Pool(pool.home.path) as client:

            def submit_and_wait():
                (job,) = client.wait(client.submit(executable="/bin/true", log=pool.work / "job.log"))
                assert job.exit_code == 0

            submit_and_wait()
            return _typical(lambda: time.sleep(IDLE_PAUSE_S) or seconds(submit_and_wait))()

    times = in_turn(ours, lambda: peers.HYPERQUEUE.measure("single", _SAMPLES), options.rounds)
    yield Row(work, f"{times} times HyperQueue's time: {_in_ms(times)}", "1.2", times.median <= 1.2)


def first_result(options):
    def ours():
        with tempfile.TemporaryDirectory() as folder:
            pool = Pool(folder)
            pool.write("job.sub", "executable = /bin/true\nlog = job.log\nqueue")
            steps = (["pymaster", "start"], ["pysubmit", "job.sub"], ["pywait", "job.log"])
            try:
                return seconds(lambda: [pool.run(*step) for step in steps])
            finally:
                pool.close()

    times = in_turn(ours, lambda: statistics.median(_python("import trio") for _ in range(5)), options.rounds)
    result = f'{times} times `python -c "import trio"`: {_in_ms(times)}'
    yield Row("`pymaster start` to the first result", result, "6", times.median <= 6)


def commands(options):
    with running_pool() as pool:
        pool.submit("executable = /bin/sleep\narguments = 600\nqueue 4\nhold = true\nqueue 20")
        pool.write("job.sub", "executable = /bin/true\nlog = job.log\nqueue")
        for command, most in ((["pyq"], 5), (["pysubmit", "job.sub"], 8)):
            times = in_turn(
                _typical(lambda command=command: seconds(lambda: pool.run(*command))),
                _typical(lambda: _python("pass")),
                options.rounds,
            )
            result = f"{times} times `python -c pass`: {_in_ms(times)}"
            yield Row(f"`{command[0]}`, the whole process", result, f"{most}", times.median <= most)
