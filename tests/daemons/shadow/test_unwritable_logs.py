"""Thousands of logs that cannot be written cost little, and are written once they can be."""

import trio
import trio.testing

from pybatchd.daemons.shadow.userlog.writers import _Retries


def seconds_for_turns(count, do_retries_succeed):
    async def retry(retries):
        await retries.wait_for_turn()
        if do_retries_succeed:
            retries.note_success()

    async def main():
        retries = _Retries()
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(retry, retries)
        return trio.current_time()

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_logs_that_keep_failing_are_retried_twenty_times_a_second_in_all():
    assert round(seconds_for_turns(1000, do_retries_succeed=False)) == 50


def test_logs_do_not_wait_for_each_other_once_their_retries_succeed():
    assert seconds_for_turns(1000, do_retries_succeed=True) < 0.2
