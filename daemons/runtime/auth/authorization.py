"""What a peer on another host may do: send what its rights allow, and speak only for itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.guests import confine
from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.pool.security.vouching import is_slot_of, is_user_of
from pybatchd.common.protocol.frames import MAX_FRAME_BYTES, MAX_GREETING_BYTES, ProtocolError
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.claims import ClaimGranted
from pybatchd.common.protocol.messages.runs import StartBundle
from pybatchd.common.protocol.rights import Permissions, allowed_messages
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer

_MAX_QUERY_BYTES = 2**20


class Admission(NamedTuple):
    """The arguments of `Link.admit`."""

    peer: Peer
    permissions: Permissions
    check: Callable[[Message], None]
    frame_limit: int


def authorize(holder: CertificateHolder, role: Role, receiver: Role) -> Admission:
    """Return the terms on which the holder may speak as `role`. Raise UserError if it may not."""
    host_role = holder.host_role
    if not allowed_messages(role, receiver, host_role):
        remedy = "`pymaster invite --help` on the central host lists the roles to join in."
        raise UserError(f"{host_role.in_words} may not speak as a {role} to a {receiver}.", remedy)
    peer = Peer(role, holder.name, holder.account, "", holder.name, host_role is HostRole.USER, holder.domain)

    def check(message: Message) -> None:
        _check_speaks_for_itself(holder, message)
        if holder.users:
            _confine_slots(message, holder.users)

    return Admission(peer, Permissions(role, receiver, host_role), check, _frame_limit(host_role, role))


def _frame_limit(host_role: HostRole, role: Role) -> int:
    if host_role is HostRole.STRANGER:
        return MAX_GREETING_BYTES
    only_reads = role is Role.CLIENT and host_role not in (HostRole.USER, HostRole.TICKET)
    return _MAX_QUERY_BYTES if only_reads else MAX_FRAME_BYTES


def _confine_slots(message: Message, users: tuple[str, ...]) -> None:
    """Rewrite a guest host's slot ads, so that no negotiator or schedd gives them other users' jobs."""
    if isinstance(message, ClaimGranted):
        confine(message.slot, users)
    elif isinstance(message, UpdateAds):
        for slot in message.ads:
            confine(slot, users)


def _check_speaks_for_itself(holder: CertificateHolder, message: Message) -> None:
    """Ads and demand are checked by the collector and the negotiator, which reject only the bad item."""
    if isinstance(message, ClaimGranted) and not is_slot_of(message.slot.string("Name"), holder.name):
        raise ProtocolError(f"{holder.name} may not grant a claim on another host's slot")
    if isinstance(message, StartBundle) and holder.domain and not is_user_of(message.user, holder.domain):
        raise ProtocolError(f"{holder.name} may vouch only for users of {holder.domain}")
