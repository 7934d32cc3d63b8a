"""Making and taking connections: the greeting, and keeping each one's failure to itself."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Awaitable, Callable

import structlog
import trio

from pybatchd.common.home import LOOPBACK, Address, Home
from pybatchd.common.platform.account import account_name
from pybatchd.common.platform.daemon_process import allow_quick_rebind
from pybatchd.common.wire.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.wire.messages.session import Hello, Refusal, Welcome
from pybatchd.common.wire.proof import Proof, take_proof
from pybatchd.common.wire.schema import Role
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.link import Link, LinkClosedError

GREETING_TIMEOUT_S = 10.0
# Beyond this many unproven connections, the oldest makes room, so idlers lock nobody out.
MAX_STRANGERS = 256
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0

Session = Callable[[Link], Awaitable[None]]
log = structlog.get_logger()


class Network:
    def __init__(self, home: Home, role: Role, name: str, nursery: trio.Nursery) -> None:
        self._home = home
        self._role = role
        self._name = name
        self._nursery = nursery
        self._account = account_name()
        self._strangers: dict[Link, None] = {}

    def listen(self, daemon: str, session: Session) -> Address:
        """Serve the pool's owner on loopback, and publish the address under the daemon's name."""
        listener = socket.socket()
        allow_quick_rebind(listener)
        # Peers find a restarted daemon soonest on its old port.
        last = self._home.address(daemon)
        try:
            listener.bind((LOOPBACK, last.port if last else 0))
        except OSError:
            listener.bind((LOOPBACK, 0))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        address = Address(*listener.getsockname())
        self._home.publish_address(daemon, address)
        self._nursery.start_soon(self._accept, listener, session)
        return address

    async def dial(self, target: str | Address) -> Link:
        """Connect to a daemon of this host by name, or to an address. The caller closes the link."""
        address = target if isinstance(target, Address) else self._home.address(target)
        if address is None:
            raise LinkClosedError(f"the {target} has not started")
        if address.host != LOOPBACK:
            raise LinkClosedError(f"{address} is not on this host, and the pool is closed to others")
        try:
            with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
                link = on_failure.enter_context(Link(socket.socket(), self._nursery))
                await _connect(link.socket, address)
                await self._introduce(link, str(target))
                on_failure.pop_all()
        except trio.TooSlowError:
            raise LinkClosedError(f"{address} did not answer within {GREETING_TIMEOUT_S:g} s") from None
        except (OSError, ProtocolError) as error:
            raise LinkClosedError(f"{address}: {error}") from None
        return link

    async def stay_linked(
        self, target: str | Address, session: Session, on_failure: Callable[[str], None] | None = None
    ) -> None:
        """Run `session` on a connection to the target, again whenever it ends, until cancelled."""
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                link = await self.dial(target)
            except LinkClosedError as error:
                if on_failure:
                    on_failure(str(error))
            else:
                began = trio.current_time()
                await _contained(link, session)
                if trio.current_time() - began > _LONGEST_PAUSE_S:
                    pause_s = _FIRST_PAUSE_S
            await trio.sleep(pause_s)
            pause_s = min(pause_s * 1.1, _LONGEST_PAUSE_S)

    async def _introduce(self, link: Link, target: str) -> None:
        with Proof(self._home, link.socket) as proof:
            link.send(Hello(PROTOCOL_VERSION, self._role, proof.nonce, self._name))
            welcome = await link.expect(Welcome)
            if not proof.was_taken():
                raise ProtocolError("it is not a daemon of this pool")
        link.admit(Peer(welcome.role, welcome.name, self._account, dialled=target))

    async def _accept(self, listener: socket.socket, session: Session) -> None:
        async def greet_then_serve(link: Link) -> None:
            if await self._greet(link):
                await session(link)

        with listener:
            while True:
                await trio.lowlevel.wait_readable(listener)
                try:
                    link = Link(listener.accept()[0], self._nursery)
                except BlockingIOError:
                    continue
                except OSError as error:
                    log.warning("accept_failed", reason=str(error))
                    await trio.sleep(0.1)
                    continue
                self._nursery.start_soon(_contained, link, greet_then_serve)

    async def _greet(self, link: Link) -> bool:
        self._strangers[link] = None
        if len(self._strangers) > MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.close("too many connections have not said who they are")
        try:
            with trio.fail_after(GREETING_TIMEOUT_S):
                hello = await link.expect(Hello)
        finally:
            self._strangers.pop(link, None)
        if hello.version != PROTOCOL_VERSION:
            problem = f"the {self._role} speaks protocol {PROTOCOL_VERSION}, not {hello.version}."
            link.send(Refusal(problem, "After an upgrade, run `pymaster restart`."))
            return False
        if take_proof(self._home, link.socket, hello.proof) != self._account:
            log.warning("stranger_refused")
            link.send(Refusal(f"this pool admits only {self._account}.", "Start your own: `pymaster start`."))
            return False
        link.admit(Peer(hello.role, hello.name, self._account))
        link.send(Welcome(self._role, self._name))
        return True


async def _connect(connection: socket.socket, address: Address) -> None:
    with contextlib.suppress(BlockingIOError):
        connection.connect(address)
    await trio.lowlevel.wait_writable(connection)
    if connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise ConnectionRefusedError("nothing listens there")
    # Dialling a free port often enough ends up connecting to oneself, and takes the daemon's port.
    if connection.getsockname() == connection.getpeername():
        raise ConnectionRefusedError("nothing listens there")


async def _contained(link: Link, session: Session) -> None:
    """An exception that left here would end every other connection too."""
    with link:
        try:
            await session(link)
        except* LinkClosedError:
            pass
        except* (ProtocolError, trio.TooSlowError) as group:
            reason = str(group.exceptions[0]) or "it was silent for too long"
            log.warning("peer_dropped", peer=link.peer.role, reason=reason)
            link.send(Refusal(f"the connection was dropped: {reason}."))
        except* Exception:
            log.exception("session_failed", peer=link.peer.role)
