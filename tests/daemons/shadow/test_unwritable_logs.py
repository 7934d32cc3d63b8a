"""Thousands of logs that hang or cannot be written cost little, and delay no other."""

import trio
import trio.testing

from pybatchd.daemons.shadow.userlog.queues import Retries, WorkQueue


def seconds_for_turns(count, do_retries_succeed):
    async def main():
        retries, left = Retries(), list(range(count))

        def retry():
            left.pop()
            if do_retries_succeed:
                retries.note_success()
            if not left:
                scope.cancel()

        for _ in range(count):
            retries.add(0, retry)
        with trio.CancelScope() as scope:
            await retries.run()
        return trio.current_time()

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_logs_that_keep_failing_are_retried_twenty_times_a_second_in_all():
    assert round(seconds_for_turns(1000, do_retries_succeed=False)) == 50


def test_logs_do_not_wait_for_each_other_once_their_retries_succeed():
    assert seconds_for_turns(1000, do_retries_succeed=True) < 0.2


def test_a_new_log_waits_neither_for_thousands_of_slow_ones_nor_for_those_that_hang():
    async def seconds_for_newcomer(others_take_s):
        async def serve(item):
            if item == "new":
                nursery.cancel_scope.cancel()
            await trio.sleep(others_take_s)

        async with trio.open_nursery() as nursery:
            queue = WorkQueue(serve, nursery)
            for item in [*range(5000), "new"]:
                queue.add(item)
        return trio.current_time()

    for others_take_s in (0.01, float("inf")):
        clock = trio.testing.MockClock(autojump_threshold=0)
        assert trio.run(seconds_for_newcomer, others_take_s, clock=clock) < 0.1
