"""The monitor waits for a job's helper processes, on a virtual clock."""

from types import SimpleNamespace

import pytest
import trio
import trio.testing

from pybatchd.daemons.starter.execution.monitor import Monitor


@pytest.mark.parametrize(("is_killed", "waited_s"), [(False, 10), (True, 0)])
def test_a_kill_that_comes_just_before_the_wait_for_helpers_skips_that_wait(is_killed, waited_s):
    async def call(function):
        return function()

    async def wait_for_a_helper_that_never_ends():
        monitor = Monitor("a", SimpleNamespace(helper_grace_s=10, threads=SimpleNamespace(run=call)))
        if is_killed:
            monitor.end_helper_grace()
        await monitor.until_helpers_end(SimpleNamespace(measure=lambda: SimpleNamespace(processes=1)))
        return trio.current_time()

    clock = trio.testing.MockClock(autojump_threshold=0)
    assert trio.run(wait_for_a_helper_that_never_ends, clock=clock) == waited_s
