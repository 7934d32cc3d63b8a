"""What the central host pushes to a daemon: revocations, certificates, handouts and orders."""

from __future__ import annotations

import json
import time

import structlog
import trio

from pybatchd import __version__
from pybatchd.common.config.handout import digest_of
from pybatchd.common.pool.control.handouts import read_verdict
from pybatchd.common.pool.control.health import host_health
from pybatchd.common.pool.security.storage import read_term, save_secret
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.protocol.messages.fleet import DoTask, HostAnswer, HostAnswered, TaskKind
from pybatchd.common.protocol.messages.members import (
    HEARTBEAT_S,
    SILENCE_S,
    CentralHost,
    Certificate,
    ForwardToStartd,
    Handout,
    MemberStatus,
    Revocations,
)
from pybatchd.common.protocol.messages.session import Done, Hello
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.endpoint import Dial, Endpoint
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError, LinkRefusedError
from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership
from pybatchd.daemons.runtime.stored_files import read_or_set_aside

# How often to check whether the master has accepted or refused a handout.
_STATUS_INTERVAL_S = 2.0
_LIST_COMES_AGAIN = "Revoked hosts can call here until the central host has sent the list again."
log = structlog.get_logger()


class Registration:
    """The session on a daemon's connection to the registrar."""

    def __init__(self, endpoint: Endpoint, pool: PoolMembership, dial: Dial) -> None:
        self._endpoint = endpoint
        self._pool = pool
        self._dial = dial
        self._paths = pool.security_paths
        self._is_joined = pool.membership.host_role is not HostRole.CENTRAL
        self._started_at = time.time()
        self._revocations = Revocations([], [])
        # Revocations must hold even while the central host is out of reach.
        if saved := read_or_set_aside(self._paths.revoked, _to_revocations, _LIST_COMES_AGAIN):
            self._revocations = saved
            pool.revoke(saved)

    async def follow(self, link: Link) -> None:
        """Return if the registrar falls silent. Dialling again also looks for a replacement."""
        last_sent, sent_at = None, 0.0
        link.send(self._revocations)
        while trio.current_time() - link.heard_at < SILENCE_S:
            if (status := self._status()) != last_sent or trio.current_time() - sent_at >= HEARTBEAT_S:
                link.send(status)
                last_sent, sent_at = status, trio.current_time()
            with trio.move_on_after(_STATUS_INTERVAL_S):
                message = await link.receive()
                try:
                    self._handle(link, message)
                except OSError as error:
                    log.warning("not_saved", what=type(message).__name__, reason=error.strerror)

    def _status(self) -> MemberStatus:
        home, revoked_keys = self._endpoint.home, len(self._pool.revoked_keys)
        health = host_health(home) if self._is_joined else ""
        renew_at = read_term(self._paths).renew_at
        return MemberStatus(
            renew_at, revoked_keys, *read_verdict(home), __version__, health, self._started_at
        )

    def _handle(self, link: Link, message: Message) -> None:
        match message:
            case Revocations(keys, hosts, signature):
                self._revocations = message
                self._pool.revoke(message)
                save_secret(self._paths.revoked, json.dumps([keys, hosts, signature]))
            case CentralHost():
                if self._is_joined:
                    self._pool.locate_central(link, message)
            case DoTask() if message.task.kind is TaskKind.PING:
                link.send(HostAnswered(message.id, HostAnswer()))
            case DoTask():
                self._endpoint.nursery.start_soon(self._do_task, link, message)
            case Certificate(text):
                save_secret(self._paths.certificate, text)
                log.info("certificate_renewed")
                if message.has_new_domain and self._endpoint.role is Role.SCHEDD:
                    self._pool.show_new_certificate()
            case Handout(files) if self._is_joined:
                save_secret(self._paths.offered_handout, json.dumps(files))
                log.info("handout_received", digest=digest_of(files))
            case ForwardToStartd() if self._endpoint.role is Role.STARTD:
                self._endpoint.nursery.start_soon(self._forward, link, message)
            case _:
                raise ProtocolError(f"the registrar has no reason to send {type(message).__name__}")

    async def _do_task(self, registrar: Link, request: DoTask) -> None:
        log.info("task_received", task=request.task.kind)
        registrar.send(HostAnswered(request.id, await self._endpoint.tasks.perform(request.task)))

    async def _forward(self, registrar: Link, request: ForwardToStartd) -> None:
        """Give the request to this host's startd as its administrator would, and send the answer back."""
        try:
            with await self._dial("startd", Hello(PROTOCOL_VERSION, Role.CLIENT, "")) as startd:
                startd.send_bytes(request.frame)
                answer = HostAnswer((await startd.expect(Done)).report)
        except LinkRefusedError as error:
            answer = HostAnswer([], error.problem, error.remedy)
        except (LinkClosedError, ProtocolError) as error:
            answer = HostAnswer([], f"the startd did not answer: {error}.")
        registrar.send(HostAnswered(request.id, answer))


def _to_revocations(stored: list[object]) -> Revocations:
    return to_record(Revocations, dict(zip(("keys", "hosts", "signature"), stored, strict=False)))
