"""Which messages a connection accepts. This is derived from the routes that the messages declare."""

import importlib
import pkgutil
from functools import cache

from pybatchd.common.protocol import messages
from pybatchd.common.protocol.frames import Fields, ProtocolError
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import HostRole, Right, Role, Route
from pybatchd.common.protocol.schema import ROUTES, Message, decode

for _module in pkgutil.iter_modules(messages.__path__):
    importlib.import_module(f"{messages.__name__}.{_module.name}")

_MEMBER_RIGHTS = {Right.DAEMON, Right.READ}
_SUBMIT_ROLES = {Role.CLIENT, Role.SCHEDD, Role.SHADOW}
# The roles in which a peer on another host may speak, and the rights that it has.
_GRANTS = {
    HostRole.CENTRAL: ({*_SUBMIT_ROLES, Role.STARTD, Role.COLLECTOR, Role.NEGOTIATOR}, _MEMBER_RIGHTS),
    HostRole.SUBMIT: (_SUBMIT_ROLES, _MEMBER_RIGHTS),
    HostRole.EXECUTE: ({Role.CLIENT, Role.STARTD}, _MEMBER_RIGHTS),
    HostRole.WORKSTATION: ({*_SUBMIT_ROLES, Role.STARTD}, _MEMBER_RIGHTS),
    HostRole.USER: ({Role.CLIENT}, {Right.READ, Right.USER}),
    HostRole.TICKET: ({Role.CLIENT, Role.STARTER}, {Right.TICKET}),
    HostRole.STRANGER: ({Role.CLIENT}, {Right.JOIN}),
}


@cache
def allowed_messages(sender: Role, receiver: Role, host_role: HostRole | None = None) -> frozenset[str]:
    """Return the names of the messages that may be sent. A sender on the receiver's host has no host role."""
    roles, rights = _GRANTS[host_role] if host_role else ({sender}, set(Right))
    # These two daemons run on the central host, which never calls itself over the network.
    calls_itself = host_role is HostRole.CENTRAL and receiver in (Role.COLLECTOR, Role.NEGOTIATOR)
    if sender not in roles or calls_itself:
        return frozenset()
    usable = {Route(sender, receiver, right) for right in rights}
    return frozenset(kind.__name__ for kind, routes in ROUTES.items() if usable.intersection(routes))


class Permissions:
    """What the peer at the other end of one connection may send, once it has been greeted."""

    def __init__(
        self, sender: Role, receiver: Role, host_role: HostRole | None = None, is_administrator: bool = False
    ) -> None:
        self._allowed = allowed_messages(sender, receiver, host_role)
        self._who = host_role.in_words if host_role else f"a {sender}"
        self._receiver = receiver
        self._missing_route = None if is_administrator else Route(sender, receiver, Right.ADMINISTRATOR)

    def decode(self, kind: str, fields: Fields) -> Message:
        """Build the message. Raise ProtocolError if it is malformed, or if this peer may not send it."""
        if kind not in self._allowed and kind != Refusal.__name__:
            raise ProtocolError(f"{self._who} may not send {kind[:80]} to a {self._receiver}")
        return decode(kind, fields)

    def refuse_unless_administrator(self, request: Message) -> Refusal | None:
        """Return a refusal if the request is only for the administrator, and this peer is somebody else."""
        if self._missing_route not in ROUTES[type(request)]:
            return None
        return Refusal("only the pool's administrator may do that.", "Run it as root on the central host.")
