"""The throttle shares turns and bandwidth among transfers, on a virtual clock."""

import trio
import trio.testing

from pybatchd.daemons.shadow.transfer.throttle import Throttle


def run(story):
    return trio.run(story, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_late_user_does_not_wait_for_all_of_an_early_ones_transfers():
    throttle, starts = Throttle(), []
    throttle.configure(max_transfers=2, bytes_per_s=0)

    async def transfer(user, patience_s):
        with trio.move_on_after(patience_s):
            async with throttle.turn(user):
                starts.append((user, trio.current_time()))
                await trio.sleep(10)

    async def story():
        async with trio.open_nursery() as nursery:
            for user, patience_s in [*[("ann", 99)] * 4, ("cy", 1), ("bob", 99)]:
                nursery.start_soon(transfer, user, patience_s)
                await trio.sleep(1)

    run(story)
    assert starts == [("ann", 0), ("ann", 1), ("bob", 10), ("ann", 11), ("ann", 20)]


def test_all_transfers_share_one_rate():
    throttle = Throttle()
    throttle.configure(max_transfers=0, bytes_per_s=100)

    async def transfer():
        for _ in range(5):
            await throttle.pace(200)

    async def story():
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(transfer)
        return trio.current_time()

    assert run(story) == 30
