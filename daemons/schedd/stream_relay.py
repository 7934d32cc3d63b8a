"""The part of the schedd's shell that joins a command's connection to the one that a starter dials for it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

import attrs
import structlog
import trio

from pybatchd.common.base.backoff import backoff_pauses
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.streams import parse_stream_target
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.common.protocol.messages.session import Hello, Refusal
from pybatchd.common.protocol.messages.streams import DialStream, OpenStream, StreamUse
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer, Received, Send
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link
from pybatchd.daemons.runtime.net.relay import copy_both_ways
from pybatchd.daemons.schedd.requests.authorization import NotOwnerError
from pybatchd.daemons.schedd.requests.job_streams import JobStreams, NoSuchNodeError, NotYetError, StreamRoute

_MAX_WAIT_S = 30.0
# A job shows as running a moment before its program starts, so a shell waits at least this long for that.
_START_WAIT_S = 10.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 1.0
_RECHECK_S = 0.1
# The command that submitted an interactive job asks again at once, so after this long it has been killed.
_ABANDONED_AFTER_S = 10.0
_IS_WAITING = f"JobStatus == {JobStatus.IDLE.value} || JobStatus == {JobStatus.HELD.value}"
log = structlog.get_logger()


@attrs.define
class _Expected:
    """A starter's connection that a command waits for."""

    route: StreamRoute
    command: Link
    has_arrived: trio.Event = attrs.Factory(trio.Event)
    is_over: trio.Event = attrs.Factory(trio.Event)


@attrs.define
class StreamRelay:
    """Serves the connections whose Hello asks for a "stream"."""

    # The schedd may replace its core, so this is asked anew each time.
    _streams: Callable[[], JobStreams]
    _perform: Callable[[list[Send]], object]
    _post: Callable[[Received], None]
    _nursery: trio.Nursery
    # The latest request of each interactive job's submitter, by its account and the job.
    _submitters: dict[tuple[str, str], Peer] = attrs.Factory(dict)
    _expected: dict[str, _Expected] = attrs.Factory(dict)
    # The host that each starter's connection comes from. Its ticket names none.
    _hosts: dict[Link, str] = attrs.Factory(dict)

    def cut_off(self, hosts: frozenset[str]) -> None:
        """End the streams to the jobs on these revoked hosts."""
        for link, host in self._hosts.items():
            if host in hosts:
                link.close(f"{host} is revoked")

    def user_of(self, hello: Hello) -> str:
        """Return the user for whom the Hello's ticket was issued. Raise UserError if it is not valid."""
        if hello.role is not Role.STARTER:
            return self._streams().launcher_job(hello.run, hello.ticket).ad.string("User")
        if expected := self._expected.get(hello.ticket):
            return expected.route.user
        raise UserError("no command waits for this stream.")

    async def serve(self, link: Link, hello: Hello) -> None:
        if hello.role is Role.STARTER:
            await self._serve_starter(link, hello)
            return
        with trio.fail_after(GREETING_TIMEOUT_S):
            request = await link.expect(OpenStream)
        try:
            with self._watch_submitter(link.peer, request):
                await self._serve_command(link, hello, request)
        except UserError as error:
            if isinstance(error, NotOwnerError):
                caller = link.peer.account or link.source
                log.warning("stream_denied", job=request.job[:80], caller=caller, reason=error.problem)
            is_lasting = isinstance(error, NotOwnerError | NoSuchNodeError)
            link.send(Refusal(error.problem, error.remedy, is_denied=is_lasting))

    @contextlib.contextmanager
    def _watch_submitter(self, peer: Peer, request: OpenStream) -> Iterator[None]:
        """Remove a waiting interactive job unless its submitter asks again soon after this request."""
        if not (request.is_submitter and peer.account):
            yield
            return
        key = peer.account, str(parse_stream_target(request.job)[0])
        self._submitters[key] = peer
        try:
            yield
        finally:
            self._nursery.start_soon(self._remove_if_abandoned, key, peer)

    async def _remove_if_abandoned(self, key: tuple[str, str], peer: Peer) -> None:
        await trio.sleep(_ABANDONED_AFTER_S)
        if self._submitters.get(key) is peer:
            del self._submitters[key]
            # The core takes it as the submitter's own request, and checks the right to it.
            jobs = Selection([key[1]], constraint=_IS_WAITING)
            self._post(
                Received(peer, ActOnJobs(Action.REMOVE, jobs, "the command that waited for it is gone"))
            )

    async def _route(self, link: Link, hello: Hello, request: OpenStream) -> StreamRoute:
        began_at, pauses_s = trio.current_time(), backoff_pauses(_FIRST_PAUSE_S, _LONGEST_PAUSE_S, 1.2)
        while True:
            try:
                return self._streams().route(link.peer, hello.run, hello.ticket, request)
            except NotYetError as error:
                least_s = _START_WAIT_S if error.is_starting and request.use is StreamUse.SHELL else 0.0
                if trio.current_time() - began_at >= min(_MAX_WAIT_S, max(least_s, request.wait_s)):
                    raise
            await trio.sleep(next(pauses_s))

    async def _serve_command(self, link: Link, hello: Hello, request: OpenStream) -> None:
        route = await self._route(link, hello, request)
        if request.use in (StreamUse.SHELL, StreamUse.LAUNCH):
            log.info("job_entered", job=route.job, user=route.user, slot=route.slot, use=request.use)
        ticket = os.urandom(16).hex()
        self._expected[ticket] = expected = _Expected(route, link)
        self._perform([Send(route.executor, DialStream(route.run, request.use, route.user, ticket))])
        deadline = trio.current_time() + GREETING_TIMEOUT_S
        try:
            while not expected.has_arrived.is_set():
                # No starter dials for a run that has just ended, and `route` raises the error for that.
                now_route = self._streams().route(link.peer, hello.run, hello.ticket, request)
                if now_route != route or trio.current_time() > deadline:
                    raise UserError(f"the host of job {route.job} did not answer.", "Try again in a moment.")
                with trio.move_on_after(_RECHECK_S):
                    await expected.has_arrived.wait()
        finally:
            self._expected.pop(ticket, None)
        await expected.is_over.wait()

    async def _serve_starter(self, link: Link, hello: Hello) -> None:
        self.user_of(hello)
        expected = self._expected.pop(hello.ticket)
        expected.has_arrived.set()
        self._hosts[link] = expected.route.executor.host
        try:
            await copy_both_ways(link, expected.command)
        finally:
            del self._hosts[link]
            expected.is_over.set()
