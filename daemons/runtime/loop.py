"""What stands between a daemon's connections and its core.

A shell repeats three calls: `take` the events that have piled up, `step` the core, and `perform` its effects.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import structlog
import trio

from pybatchd.common.platform.clock import steady_time
from pybatchd.common.protocol.frames import FrameTooLargeError
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import (
    Close,
    Connected,
    Disconnected,
    Log,
    Peer,
    PeerEvent,
    Received,
    Send,
)
from pybatchd.daemons.runtime.logs import write_lines
from pybatchd.daemons.runtime.net.link import Link, next_request

# Once this many events wait, a connection stops reading until the core has taken them.
_BUSY_INBOX = 1000
# trio's clock stops while the machine sleeps, so deadlines are checked at least this often.
LONGEST_WAIT_S = 10.0
# A message that may be postponed waits this long to go with another one.
_POSTPONE_S = 0.02

_Local = TypeVar("_Local")
_Effect = TypeVar("_Effect")
log = structlog.get_logger()


def sort_effects(
    effects: Iterable[Send | Close | Log | _Effect],
) -> tuple[dict[Peer, list[Message]], list[Peer], list[Log], list[_Effect]]:
    """Return a step's messages by peer, peers to close, log lines and other effects, to be done in order."""
    outgoing: dict[Peer, list[Message]] = {}
    closing: list[Peer] = []
    lines: list[Log] = []
    others: list[_Effect] = []
    for effect in effects:
        if isinstance(effect, Send):
            outgoing.setdefault(effect.peer, []).append(effect.message)
        elif isinstance(effect, Log):
            lines.append(effect)
        elif isinstance(effect, Close):
            closing.append(effect.peer)
        else:
            others.append(effect)
    return outgoing, closing, lines, others


class EventLoop(Generic[_Local]):
    """Gathers events for a core, and performs its sends, closes and log lines.

    `_Local` is the type of the events that the daemon's own shell posts.
    """

    def __init__(self, may_postpone: Callable[[Peer, Message], bool] = lambda peer, message: False) -> None:
        self._may_postpone = may_postpone
        self._links: dict[Peer, Link] = {}
        self._inbox: list[PeerEvent | _Local] = []
        self._arrived = trio.lowlevel.ParkingLot()
        self._taken = trio.lowlevel.ParkingLot()
        self._postponed: dict[Peer, list[Message]] = {}
        self._postponed_until = math.inf

    @property
    def has_postponed_messages(self) -> bool:
        return bool(self._postponed)

    async def carry(self, link: Link) -> None:
        """Serve one connection: post its messages as events, and send what the core addresses to it."""
        peer = link.peer
        self._links[peer] = link
        self.post(Connected(peer))
        try:
            while peer in self._links:
                if peer.role is Role.CLIENT:
                    messages = [await next_request(link)]
                else:
                    messages = await link.receive_batch()
                if peer not in self._links:
                    return
                self._inbox += [Received(peer, message) for message in messages]
                self._arrived.unpark()
                if peer.role is Role.CLIENT or len(self._inbox) > _BUSY_INBOX:
                    await self._taken.park()
        finally:
            self._links.pop(peer, None)
            self.post(Disconnected(peer))

    def post(self, event: PeerEvent | _Local) -> None:
        self._inbox.append(event)
        self._arrived.unpark()

    async def take(self, wake_at: float = math.inf) -> list[PeerEvent | _Local]:
        """Return all waiting events. If there is none, wait for one until `wake_at` on the steady clock."""
        wait_s = min(min(wake_at, self._postponed_until) - steady_time(), LONGEST_WAIT_S)
        if self._inbox or wait_s <= 0:
            await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_after(wait_s):
                await self._arrived.park()
        events, self._inbox = self._inbox, []
        self._taken.unpark_all()
        return events

    def perform(self, effects: Iterable[Send | Close | Log | _Effect]) -> list[_Effect]:
        """Perform the sends, closes and log lines, with one write for each peer. Return the other effects."""
        outgoing, closing, lines, others = sort_effects(effects)
        # The shadow is sent to last: it wakes to write user logs, and would take a CPU from the next job.
        for peer in sorted(outgoing, key=lambda peer: peer.role is Role.SHADOW):
            messages = self._postponed.pop(peer, []) + outgoing[peer]
            if all(self._may_postpone(peer, each) for each in messages):
                self._postponed[peer] = messages
                self._postponed_until = min(self._postponed_until, steady_time() + _POSTPONE_S)
            else:
                self._send(peer, messages)
        if not self._postponed or steady_time() >= self._postponed_until:
            self._postponed_until = math.inf
            while self._postponed:
                self._send(*self._postponed.popitem())
        for peer in closing:
            if link := self._links.pop(peer, None):
                link.close()
        if lines:
            write_lines(lines)
        return others

    def _send(self, peer: Peer, messages: list[Message]) -> None:
        if link := self._links.get(peer):
            try:
                link.send_all(messages)
            except (FrameTooLargeError, OverflowError, TypeError):
                log.exception("message_not_sendable", peer=peer.role)
                link.close()
