"""The standard input of a job that reads `pyrun`'s, and of a placeholder, which exits when it ends."""

from __future__ import annotations

import os

import trio

from pybatchd.common.platform.pipe_streams import PipeStream
from pybatchd.common.platform.shells import open_pipe
from pybatchd.common.protocol.messages.streams import CommandEnded
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.starter.streams.channel import Channel


class InputPipe:
    """Feeds one start of a job. It needs no event loop until `carry`, so the slot's thread may use it."""

    def __init__(self) -> None:
        # We keep the job's end open too, so a job that stops reading simply holds the client back.
        self.job_end, our_end = open_pipe()
        self._our_end: int | None = our_end
        self._feed: tuple[Channel, trio.CancelScope] | None = None

    async def carry(self, link: Link, nursery: trio.Nursery) -> None:
        """Take input from the link, from where an earlier link left off."""
        if self._our_end is not None:
            self._feed = Channel(), trio.CancelScope()
            nursery.start_soon(_write_input, PipeStream(self._our_end), *self._feed)
            self._our_end = None
        if self._feed:
            await self._feed[0].carry(link)

    def end(self) -> None:
        if self._our_end is not None:
            os.close(self._our_end)
            self._our_end = None
        elif self._feed:
            self._feed[0].detach()
            self._feed[1].cancel()

    def close(self) -> None:
        self.end()
        os.close(self.job_end)


async def _write_input(sink: PipeStream, channel: Channel, scope: trio.CancelScope) -> None:
    with scope:
        await channel.write_input(sink)
        channel.end(CommandEnded(0))
    sink.close()
