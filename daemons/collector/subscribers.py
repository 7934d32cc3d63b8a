"""The daemons that stay connected to the registrar, for revocations, certificates, handouts and orders."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.members import ForwardToStartd, MemberStatus, StartdAnswered
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.net.link import Link

_ORDER_TIMEOUT_S = 30.0


@attrs.define(eq=False)
class Subscriber:
    """One daemon's connection to the registrar, and what it last reported."""

    link: Link
    # The member's key id. It is empty for a daemon of the central host.
    key_id: str
    status: MemberStatus
    # No certificate is sent before this, in seconds since the epoch.
    renew_at: float
    answers: dict[int, StartdAnswered | None] = attrs.Factory(dict)


class Subscribers:
    def __init__(self) -> None:
        self._all: list[Subscriber] = []
        self._changed = trio.lowlevel.ParkingLot()
        self._order_ids = itertools.count(1)

    def __iter__(self) -> Iterator[Subscriber]:
        return iter(self._all)

    def add(self, subscriber: Subscriber) -> None:
        for older in self._all:
            if subscriber.key_id and older.key_id == subscriber.key_id:
                older.link.close("the host has connected anew")
        self._all.append(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        self._all.remove(subscriber)
        self._changed.unpark_all()

    def note_message(self, subscriber: Subscriber, message: MemberStatus | StartdAnswered) -> None:
        if isinstance(message, MemberStatus):
            subscriber.status = message
        elif message.id in subscriber.answers:
            subscriber.answers[message.id] = message
        self._changed.unpark_all()

    async def wait_for_revocations(self, revoked_keys: int, timeout_s: float) -> None:
        """Wait until every connected schedd knows of this many revoked keys, or until the timeout."""
        with trio.move_on_after(timeout_s):
            while any(
                each.status.revoked_keys < revoked_keys for each in self if each.link.peer.role is Role.SCHEDD
            ):
                await self._changed.park()

    async def order(self, order: ForwardToStartd) -> list[str]:
        """Forward an order to a startd and return its report. Raise UserError if it was not carried out."""
        startds = (each for each in reversed(self._all) if each.link.peer.role is Role.STARTD)
        startd = next((each for each in startds if each.link.peer.name.lower() == order.host.lower()), None)
        if startd is None:
            raise UserError(f"no startd is connected from {order.host}.", "`pymaster hosts` lists the hosts.")
        number = next(self._order_ids)
        startd.answers[number] = None
        startd.link.send(order.replace(id=number))
        with trio.move_on_after(_ORDER_TIMEOUT_S):
            while startd.answers[number] is None and startd in self._all:
                await self._changed.park()
        answer = startd.answers.pop(number)
        if answer is None:
            raise UserError(f"{order.host} did not answer.", "`pystatus` shows whether it took the order.")
        if answer.problem:
            raise UserError(answer.problem, answer.remedy)
        return answer.report
