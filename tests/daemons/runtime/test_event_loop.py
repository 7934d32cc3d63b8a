import trio

from pybatchd.common.protocol.messages.runs import ForgetBundles, RecallBundle
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer, Send
from pybatchd.daemons.runtime.loop import EventLoop


class SilentLink:
    def __init__(self):
        self.peer, self.writes = Peer(Role.STARTD, "render1", "pool"), []

    def send_all(self, messages):
        self.writes.append(messages)

    async def receive_batch(self):
        await trio.sleep_forever()


def test_a_postponed_message_travels_with_the_next_one_or_else_goes_alone():
    async def story():
        loop, link = EventLoop(lambda peer, message: type(message) is ForgetBundles), SilentLink()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loop.carry, link)
            await loop.take()
            loop.perform([Send(link.peer, ForgetBundles(["a"]))])
            loop.perform([Send(link.peer, RecallBundle("b"))])
            assert link.writes == [[ForgetBundles(["a"]), RecallBundle("b")]]

            loop.perform([Send(link.peer, ForgetBundles(["b"]))])
            while loop.has_postponed_messages:
                loop.perform(await loop.take())
            assert link.writes[1:] == [[ForgetBundles(["b"])]]
            nursery.cancel_scope.cancel()

    trio.run(story)
