"""The daemons that follow the registrar: each is kept up to date, and a startd takes orders this way."""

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
    link: Link
    # Empty for a daemon of the central host.
    key_id: str
    status: MemberStatus
    # No certificate is sent before this, in seconds since the epoch.
    renew_at: float
    answers: dict[int, StartdAnswered | None] = attrs.Factory(dict)


class Subscribers:
    def __init__(self) -> None:
        self._all: list[Subscriber] = []
        self._news = trio.lowlevel.ParkingLot()
        self._order_ids = itertools.count(1)

    def __iter__(self) -> Iterator[Subscriber]:
        return iter(self._all)

    def add(self, follower: Subscriber) -> None:
        for older in self._all:
            if follower.key_id and older.key_id == follower.key_id:
                older.link.close("the host has connected anew")
        self._all.append(follower)

    def remove(self, follower: Subscriber) -> None:
        self._all.remove(follower)
        self._news.unpark_all()

    def hear(self, follower: Subscriber, message: MemberStatus | StartdAnswered) -> None:
        if isinstance(message, MemberStatus):
            follower.status = message
        elif message.id in follower.answers:
            follower.answers[message.id] = message
        self._news.unpark_all()

    async def until_aware(self, revoked_keys: int, timeout_s: float) -> None:
        with trio.move_on_after(timeout_s):
            while any(
                each.status.revoked_keys < revoked_keys for each in self if each.link.peer.role is Role.SCHEDD
            ):
                await self._news.park()

    async def order(self, order: ForwardToStartd) -> list[str]:
        """Return the startd's report. Raises UserError unless it has carried out the order."""
        startds = (each for each in reversed(self._all) if each.link.peer.role is Role.STARTD)
        startd = next((each for each in startds if each.link.peer.name.lower() == order.host.lower()), None)
        if startd is None:
            raise UserError(f"no startd is connected from {order.host}.", "`pymaster hosts` lists the hosts.")
        number = next(self._order_ids)
        startd.answers[number] = None
        startd.link.send(order.replace(id=number))
        with trio.move_on_after(_ORDER_TIMEOUT_S):
            while startd.answers[number] is None and startd in self._all:
                await self._news.park()
        answer = startd.answers.pop(number)
        if answer is None:
            raise UserError(f"{order.host} did not answer.", "`pystatus` shows whether it took the order.")
        if answer.problem:
            raise UserError(answer.problem, answer.remedy)
        return answer.report
