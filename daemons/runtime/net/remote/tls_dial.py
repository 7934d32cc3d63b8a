"""Dialling a daemon on another host."""

from __future__ import annotations

import contextlib
import errno
import socket
import ssl
from collections.abc import Callable
from functools import cache

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.keep_alive import keep_alive
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.central_record import OUTDATED, read_central
from pybatchd.common.pool.security.membership import CertificateHolder, Membership
from pybatchd.common.pool.security.tls import describe_failure, holder_of, new_context
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.auth.authorization import authorize
from pybatchd.daemons.runtime.net.endpoint import Endpoint
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, LinkClosedError, LinkRefusedError
from pybatchd.daemons.runtime.net.remote.schedd_addresses import latest_address
from pybatchd.daemons.runtime.net.remote.tls_cipher import TlsCipher
from pybatchd.daemons.runtime.net.remote.tls_listener import listener_name

_keyless_context = cache(new_context)
# The addresses that answered when they were last dialled. They are tried before a host's others.
_answered: set[str] = set()
# An address that has not answered within this time no longer keeps the next from being tried.
_HEAD_START_S = 0.5


def is_own_schedd(home: Home, address: Address) -> bool:
    return address in (home.address("schedd"), home.address(listener_name(Role.SCHEDD)))


async def dial_with_ticket(
    endpoint: Endpoint, membership: Membership, address: Address, hello: Hello
) -> Link:
    """Reach a schedd's shadow or stream. A starter has no key, so it shows only the ticket in `hello`."""
    name, address = latest_address(endpoint.home, address)
    central = read_central(endpoint.home, membership)

    def check(link: Link, holder: CertificateHolder) -> None:
        if central.outdates(holder):
            raise LinkClosedError(OUTDATED)
        if name and holder.name != name:
            raise UserError(f"{holder.name} answered in place of {name}.")

    context, addresses = _keyless_context(membership.authority), central.places_of_schedd(address)
    role = Role.SHADOW if hello.to == "shadow" else Role.SCHEDD
    return await dial_any(endpoint, addresses, context, hello, role, check)


async def dial_any(
    endpoint: Endpoint,
    addresses: list[Address],
    context: ssl.SSLContext,
    hello: Hello,
    role: Role,
    check: Callable[[Link, CertificateHolder], None],
    from_central: bool = False,
) -> Link:
    """Return a link to the first address at which a daemon in that `role` answers.

    `check` sees the other end's certificate before anything is sent. It raises LinkClosedError to go on to
    the other addresses, and UserError to give up.
    """
    failures: dict[Address, str] = {}
    links: list[Link] = []
    refusals: list[LinkRefusedError] = []
    # A daemon closes a caller's older connection, so only one address at a time is greeted.
    greeting = trio.Lock()

    async def greet(address: Address) -> None:
        with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
            link, holder = await connect_securely(endpoint, address, context)
            on_failure.enter_context(link)
            check(link, holder)
            async with greeting:
                link.send(hello)
                if (answerer := (await link.expect(Welcome)).role) is not role:
                    raise ProtocolError(f"it is a {answerer}, not a {role}")
                link.admit(*authorize(holder, role, hello.role, to_central=from_central))
                links.append(link)
                on_failure.pop_all()
                _answered.add(address.host)
                nursery.cancel_scope.cancel()

    async def attempt(address: Address, ended: trio.Event) -> None:
        _answered.discard(address.host)
        try:
            await greet(address)
        except (UserError, LinkRefusedError) as error:
            refusals.append(LinkRefusedError(error.problem, error.remedy))
            nursery.cancel_scope.cancel()
        except trio.TooSlowError:
            failures[address] = f"{address} did not answer within {GREETING_TIMEOUT_S:g} s"
        except OSError as error:
            failures[address] = f"{address}: {describe_failure(error)}"
        except (LinkClosedError, ProtocolError, UnicodeError) as error:
            failures[address] = f"{address}: {error}"
        ended.set()

    try:
        async with trio.open_nursery() as nursery:
            for address in sorted(addresses, key=lambda each: each.host not in _answered):
                nursery.start_soon(attempt, address, ended := trio.Event())
                with trio.move_on_after(_HEAD_START_S):
                    await ended.wait()
        if links:
            return links.pop()
    finally:
        for unused in links:
            unused.close()
    raise refusals[0] if refusals else LinkClosedError("; ".join(failures[each] for each in addresses))


async def connect_securely(
    endpoint: Endpoint, address: Address, context: ssl.SSLContext
) -> tuple[Link, CertificateHolder]:
    """Do the TLS handshake, and return the link and who has answered. The caller closes the link."""
    with contextlib.ExitStack() as on_failure:
        link = on_failure.enter_context(Link(await _connect(address), endpoint.nursery, address.host))
        keep_alive(link.socket, endpoint.config.integer("DEAD_CONNECTION_TIMEOUT"))
        cipher = TlsCipher(context, is_server=False)
        await cipher.shake_hands(link)
        on_failure.pop_all()
    return link, holder_of(cipher.session)


async def _connect(address: Address) -> socket.socket:
    """Connect to whichever of a name's addresses answers first, of either IP version."""
    try:
        stream = await trio.open_tcp_stream(*address)
    except OSError as error:
        cause = error.__cause__.exceptions[0] if isinstance(error.__cause__, ExceptionGroup) else error
        if isinstance(cause, OSError) and cause.errno == errno.ECONNREFUSED:
            raise ConnectionError("nothing listens there") from None
        raise cause from None
    family = stream.socket.family
    return socket.socket(family, socket.SOCK_STREAM, fileno=stream.socket.detach())
