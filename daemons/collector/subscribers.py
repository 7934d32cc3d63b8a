"""The daemons that stay connected to the registrar, for revocations, certificates, handouts and orders."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.fleet import AskHosts, DoTask, HostAnswer, HostTask, TaskKind
from pybatchd.common.protocol.messages.members import ForwardToStartd, MemberStatus
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.net.host_tasks import AwaitedAnswers
from pybatchd.daemons.runtime.net.link import Link

_PING_TIMEOUT_S = 4.0
_ORDER_TIMEOUT_S = 30.0
# These tasks only read a few files, so a host that takes longer is in trouble.
_QUICK_TASKS = (TaskKind.STATUS, TaskKind.LOGS, TaskKind.CONFIG)
_QUICK_TIMEOUT_S = 15.0


@attrs.define(eq=False)
class Subscriber:
    """One daemon's connection to the registrar, and what it last reported."""

    link: Link
    # The member's key id. It is empty for a daemon of the central host.
    key_id: str
    status: MemberStatus
    # No certificate is sent before this, in seconds since the epoch.
    renew_at: float
    needs_new_epoch: bool = False
    # The domain in the certificate that it has.
    domain: str = ""
    answers: AwaitedAnswers = attrs.Factory(AwaitedAnswers)

    async def ask(self, order: ForwardToStartd | DoTask, timeout_s: float) -> HostAnswer:
        """Ping the host first, so that one which has just been cut off is noticed soon, and gets no order."""
        if not await self.answers.ask(self.link, DoTask(HostTask(TaskKind.PING)), _PING_TIMEOUT_S):
            problem = f"{self.link.peer.name} is out of contact, so nothing was sent to it."
            return HostAnswer(problem=problem, remedy="`pymaster hosts` says when it was last heard from.")
        answer = await self.answers.ask(self.link, order, timeout_s)
        return answer or HostAnswer(problem="it did not answer.", is_missing=True)


class Subscribers:
    def __init__(self) -> None:
        self._all: list[Subscriber] = []
        self._changed = trio.lowlevel.ParkingLot()

    def __iter__(self) -> Iterator[Subscriber]:
        return iter(self._all)

    def add(self, subscriber: Subscriber) -> None:
        for older in self._all:
            # A workstation's schedd and startd show the same key.
            is_same_daemon = older.link.peer.role is subscriber.link.peer.role
            if subscriber.key_id and older.key_id == subscriber.key_id and is_same_daemon:
                older.link.close("the host has connected anew")
        self._all.append(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        self._all.remove(subscriber)
        subscriber.answers.give_up()
        self._changed.unpark_all()

    def note_status(self, subscriber: Subscriber, status: MemberStatus) -> None:
        subscriber.status = status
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
        answer = await startd.ask(order, _ORDER_TIMEOUT_S)
        if answer.is_missing:
            raise UserError(f"{order.host} did not answer.", "`pystatus` shows whether it took the order.")
        if answer.problem:
            raise UserError(answer.problem, answer.remedy)
        return answer.report

    async def ask_hosts(self, request: AskHosts) -> dict[str, HostAnswer]:
        connected = {each.link.peer.host: each for each in self._all if each.key_id}
        answers = {host: HostAnswer(problem="it is not connected.") for host in request.hosts}
        timeout_s = _QUICK_TIMEOUT_S if request.task.kind in _QUICK_TASKS else _ORDER_TIMEOUT_S

        async def ask(host: str) -> None:
            answers[host] = await connected[host].ask(DoTask(request.task), timeout_s)

        async with trio.open_nursery() as nursery:
            for host in answers.keys() & connected.keys():
                nursery.start_soon(ask, host)
        return answers
