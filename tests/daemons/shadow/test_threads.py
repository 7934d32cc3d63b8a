import threading

import trio

from pybatchd.daemons.runtime.threads import Threads


def test_calls_that_hang_can_be_abandoned_and_hold_up_no_other():
    hung_mount = threading.Event()

    async def story():
        threads = Threads(width=4)
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(threads.run, hung_mount.wait)
            await trio.lowlevel.checkpoint()
            answer = await threads.run(sum, [1, 2])
            nursery.cancel_scope.cancel()
        threads.close()
        return answer

    try:
        assert trio.run(story) == 3
    finally:
        hung_mount.set()
