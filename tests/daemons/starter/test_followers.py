"""A run does not end before pytail has been sent the end of its output."""

import pytest
import trio
import trio.testing

from pybatchd.common.protocol.messages.streams import JobFileRead, ReadJobFile
from pybatchd.daemons.starter.execution.run_streams import RunStreams

SENDING_S = 2.0


class SlowLink:
    """Brings one request, and takes SENDING_S to send its answer."""

    def __init__(self):
        self.requests = [ReadJobFile("stdout", 0, 1000)]

    async def expect(self, kind):
        return self.requests.pop() if self.requests else await trio.sleep_forever()

    def send(self, message):
        pass

    async def drain(self):
        await trio.sleep(SENDING_S)


def test_a_run_waits_until_the_last_answer_has_left_over_a_slow_link():
    async def read(request):
        return JobFileRead(b"the end", 7, is_final=True)

    async def time_the_wait():
        streams, began = RunStreams(None, None, read), trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(streams._serve_reads, SlowLink())
            await trio.testing.wait_all_tasks_blocked()
            await streams.followers.wait()
            nursery.cancel_scope.cancel()
        return trio.current_time() - began

    clock = trio.testing.MockClock(autojump_threshold=0.01)
    assert trio.run(time_the_wait, clock=clock) == pytest.approx(SENDING_S)
