"""Dialling a daemon on another host."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import Callable
from functools import cache

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.keep_alive import keep_alive
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.membership import CertificateHolder, Membership, addresses_to_try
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


def is_own_schedd(home: Home, address: Address) -> bool:
    return address in (home.address("schedd"), home.address(listener_name(Role.SCHEDD)))


async def dial_with_ticket(
    endpoint: Endpoint, membership: Membership, address: Address, hello: Hello
) -> Link:
    """Reach a shadow through its schedd. A starter has no key, so it shows only the ticket in `hello`."""
    name, address = latest_address(endpoint.home, address)

    def check(link: Link, holder: CertificateHolder) -> None:
        if name and holder.name != name:
            raise UserError(f"{holder.name} answered in place of {name}.")

    context, addresses = _keyless_context(membership.authority), addresses_to_try(address, membership)
    return await dial_any(endpoint, addresses, context, hello, Role.SHADOW, check)


async def dial_any(
    endpoint: Endpoint,
    addresses: list[Address],
    context: ssl.SSLContext,
    hello: Hello,
    role: Role,
    check: Callable[[Link, CertificateHolder], None],
) -> Link:
    """Return a link to the first address at which a daemon in that `role` answers.

    `check` sees the other end's certificate before anything is sent, and may raise UserError.
    """
    failures = []
    for address in sorted(addresses, key=lambda each: each.host not in _answered):
        _answered.discard(address.host)
        try:
            with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
                link = on_failure.enter_context(Link(socket.socket(), endpoint.nursery, address.host))
                keep_alive(link.socket, endpoint.config.integer("DEAD_CONNECTION_TIMEOUT"))
                holder = await _connect(link, address, context)
                check(link, holder)
                link.send(hello)
                if (answerer := (await link.expect(Welcome)).role) is not role:
                    raise ProtocolError(f"it is a {answerer}, not a {role}")
                link.admit(*authorize(holder, role, hello.role))
                on_failure.pop_all()
        except UserError as error:
            raise LinkRefusedError(error.problem, error.remedy) from None
        except LinkRefusedError:
            raise
        except trio.TooSlowError:
            failures.append(f"{address} did not answer within {GREETING_TIMEOUT_S:g} s")
        except OSError as error:
            failures.append(f"{address}: {describe_failure(error)}")
        except (LinkClosedError, ProtocolError, UnicodeError) as error:
            failures.append(f"{address}: {error}")
        else:
            _answered.add(address.host)
            return link
    raise LinkClosedError("; ".join(failures))


async def _connect(link: Link, address: Address, context: ssl.SSLContext) -> CertificateHolder:
    found = await trio.socket.getaddrinfo(address.host, address.port, socket.AF_INET, socket.SOCK_STREAM)
    await link.connect(Address(str(found[0][4][0]), address.port))
    cipher = TlsCipher(context, is_server=False)
    await cipher.shake_hands(link)
    return holder_of(cipher.session)
