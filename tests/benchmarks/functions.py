"""The executor, beside the executors that Python's users would take otherwise."""

import importlib.util
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from benchmarks.measuring import SLOTS, Row, in_turn, not_installed, running_pool, seconds

import pybatchd


def _on_the_pool(action):
    with running_pool() as pool, pybatchd.Pool(pool.home.path) as client, client.executor() as executor:
        return seconds(lambda: action(executor))


def small_calls(options):
    count = options.scaled(2000)
    work = f"{count:,} small calls, each submitted alone"
    if not importlib.util.find_spec("submitit"):
        yield not_installed(work, "submitit")
        return
    import submitit

    def call_each(executor):
        futures = [executor.submit(abs, -number) for number in range(count)]
        assert [future.result() for future in futures] == list(range(count))

    def reference():
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(SLOTS) as threads:
            local = submitit.LocalExecutor(folder)

            # submitit starts every call at once, so the threads hold it to as many as we have slots.
            def call(number):
                job = local.submit(abs, -number)
                while not job.paths.result_pickle.exists():
                    time.sleep(0.01)
                assert job.result() == number

            return count / seconds(lambda: list(threads.map(call, range(count))))

    rates = in_turn(lambda: count / _on_the_pool(call_each), reference, options.rounds)
    result = f"{rates} times its rate: {rates.ours:,.1f} against {rates.reference:,.1f} a second"
    yield Row(f"{work}, beside submitit", result, "2", rates.median >= 2)


def _compute_for_1_ms(number):
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass
    return number


def chunked_calls(options):
    count = options.scaled(100_000)

    def map_all(executor):
        assert list(executor.map(_compute_for_1_ms, range(count), chunksize=1000)) == list(range(count))

    def reference():
        with ProcessPoolExecutor(SLOTS) as executor:
            return seconds(lambda: map_all(executor))

    times = in_turn(lambda: _on_the_pool(map_all), reference, options.rounds)
    result = f"{times} times its time: {times.ours:.1f} s against {times.reference:.1f} s"
    work = f"{count:,} calls of 1 ms in chunks of 1,000, beside `ProcessPoolExecutor`"
    yield Row(work, result, "1.5", times.median <= 1.5)
