"""A daemon's standing line to the registrar: revocations, a new certificate, config, and orders."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import structlog
import trio

from pybatchd.common.config.handout import digest_of
from pybatchd.common.pool.control.handouts import read_verdict
from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.security.storage import read_term, save_secret
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.protocol.messages.members import (
    Certificate,
    ForwardToStartd,
    Handout,
    MemberStatus,
    Revocations,
    StartdAnswered,
)
from pybatchd.common.protocol.messages.session import Done, Hello
from pybatchd.common.protocol.schema import Message, Role
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError, LinkRefusedError

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.network import Network
    from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

# How often the master's verdict on a handout is looked for.
_LOOK_INTERVAL_S = 2.0
log = structlog.get_logger()


class Registration:
    def __init__(self, network: Network, hosts: PoolMembership) -> None:
        self._network = network
        self._hosts = hosts
        self._vault = hosts.security_paths
        self._is_joined = hosts.membership.standing is not HostRole.CENTRAL

    async def keep(self) -> None:
        hello = Hello(PROTOCOL_VERSION, self._network.role, "", self._network.name, to="registrar")
        await self._network.stay_linked(Role.COLLECTOR.value, self._follow, hello=hello)

    async def _follow(self, link: Link) -> None:
        told = None
        while True:
            if (status := self._status()) != told:
                link.send(told := status)
            with trio.move_on_after(_LOOK_INTERVAL_S):
                message = await link.receive()
                try:
                    self._take(link, message)
                except OSError as error:
                    log.warning("not_saved", what=type(message).__name__, reason=error.strerror)

    def _status(self) -> MemberStatus:
        digest, problem = read_verdict(self._network.home)
        return MemberStatus(read_term(self._vault).renew_at, len(self._hosts.revoked_keys), digest, problem)

    def _take(self, link: Link, message: Message) -> None:
        match message:
            case Revocations(keys, hosts):
                self._hosts.revoke(message)
                save_secret(self._vault.revoked, json.dumps([keys, hosts]))
            case Certificate(text):
                save_secret(self._vault.certificate, text)
                log.info("certificate_renewed")
            case Handout(files) if self._is_joined:
                save_secret(self._vault.offered_handout, json.dumps(files))
                log.info("handout_received", digest=digest_of(files))
            case ForwardToStartd() if self._network.role is Role.STARTD:
                self._network.nursery.start_soon(self._carry_out, link, message)
            case _:
                raise ProtocolError(f"the registrar has no reason to send {type(message).__name__}")

    async def _carry_out(self, registrar: Link, order: ForwardToStartd) -> None:
        """As if this host's administrator had given it."""
        try:
            with await self._network.dial("startd", Hello(PROTOCOL_VERSION, Role.CLIENT, "")) as startd:
                startd.send_bytes(order.frame)
                done = await startd.expect(Done)
        except LinkRefusedError as error:
            registrar.send(StartdAnswered(order.id, error.problem, error.remedy))
        except (LinkClosedError, ProtocolError) as error:
            registrar.send(StartdAnswered(order.id, f"the startd did not answer: {error}."))
        else:
            registrar.send(StartdAnswered(order.id, report=done.report))
