"""How long a parallel job takes to start."""

import statistics
import time

from benchmarks.measuring import Row, in_turn, running_pool

import pybatchd

_SAMPLES = 11
# This is longer than the schedd keeps a claim, so that each job needs a match.
_IDLE_S = 0.4


def parallel_start(options):
    with running_pool() as pool, pybatchd.Pool(pool.home.path) as client:

        def until_all_run(**keywords):
            """Return the time from the submit until the last program has started."""
            time.sleep(_IDLE_S)
            began = time.time()
            (job,) = client.wait(client.submit(executable="/bin/date", arguments=["+%s.%N"], **keywords))
            assert job.exit_code == 0
            outputs = list(pool.work.glob("started.*"))
            assert len(outputs) == keywords.get("machine_count", 1)
            started = max(float(each.read_text()) for each in outputs)
            for each in outputs:
                each.unlink()
            return started - began

        def typical(**keywords):
            return lambda: statistics.median(until_all_run(**keywords) for _ in range(_SAMPLES))

        nodes = typical(
            universe="parallel", machine_count=4, output=pybatchd.Raw(f"{pool.work}/started.$(Node)")
        )
        times = in_turn(nodes, typical(output=pool.work / "started.0"), options.rounds)
    result = (
        f"{times} times a plain job's time: {1000 * times.ours:.1f} against {1000 * times.reference:.1f} ms"
    )
    yield Row("A job of 4 nodes on an idle pool, submit to its last start", result, "5", times.median <= 5)
