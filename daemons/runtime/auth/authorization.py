"""Holding a peer from another host to the role table, and to speaking only for itself."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.security.vouching import ANY, GRANTS, is_slot_of, is_user_of
from pybatchd.common.protocol.frames import MAX_FRAME_BYTES, MAX_GREETING_BYTES, ProtocolError
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.schema import Message, Role
from pybatchd.daemons.runtime.auth.local_accounts import is_administrator
from pybatchd.daemons.runtime.events import Peer, Received, Send
from pybatchd.daemons.runtime.net.link import Link

MAX_QUERY_BYTES = 2**20
_OTHER_ROLE = "`pymaster invite --help` on the central host lists the roles to join in."

_Event = TypeVar("_Event")


class RemotePeer(NamedTuple):
    standing: HostRole
    name: str = ""
    domain: str = ""
    account: str = ""
    users: tuple[str, ...] = ()


def admit_by_grant(link: Link, caller: RemotePeer, role: Role, receiver: Role, dialled: str = "") -> None:
    """Raises UserError unless the table lets this caller speak in that role to that receiver."""
    standing = caller.standing
    granted = GRANTS.get((standing, role, receiver))
    if granted is None:
        raise UserError(f"{standing.in_words} may not speak as a {role} to a {receiver}.", _OTHER_ROLE)
    peer = Peer(
        role, caller.name, caller.account, dialled, caller.name, standing is HostRole.USER, caller.domain
    )

    def check(message: Message) -> None:
        kind = type(message).__name__
        if granted is not ANY and kind not in granted and kind != "Refusal":
            raise ProtocolError(f"{standing.in_words} may not send {kind} to a {receiver}")
        _check_vouching(peer, message)
        if caller.users:
            _confine_slots(message, caller.users)

    link.admit(peer, check, _frame_limit(standing, role))


def keep_for_administrators(
    home: Home, events: list[_Event], kinds: tuple[type[Message], ...]
) -> tuple[list[_Event], list[Send]]:
    """The events that may go on to the core, and a refusal for each other one."""
    passed, refusals = [], []
    for event in events:
        if (
            isinstance(event, Received)
            and isinstance(event.message, kinds)
            and not is_administrator(home, event.peer)
        ):
            refusal = Refusal(
                "only the pool's administrator may do that.", "Run it as root on the central host."
            )
            refusals.append(Send(event.peer, refusal))
        else:
            passed.append(event)
    return passed, refusals


def _frame_limit(standing: HostRole, role: Role) -> int:
    if standing is HostRole.STRANGER:
        return MAX_GREETING_BYTES
    only_reads = role is Role.CLIENT and standing not in (HostRole.USER, HostRole.TICKET)
    return MAX_QUERY_BYTES if only_reads else MAX_FRAME_BYTES


def _confine_slots(message: Message, users: tuple[str, ...]) -> None:
    """Whatever a guest says of its slots, neither the negotiator nor a schedd gives them others' jobs."""
    from pybatchd.common.pool.security.guests import confine
    from pybatchd.common.protocol.messages.ads import UpdateAds
    from pybatchd.common.protocol.messages.claims import ClaimGranted

    if isinstance(message, ClaimGranted):
        confine(message.slot, users)
    elif isinstance(message, UpdateAds):
        for slot in message.ads:
            confine(slot, users)


def _check_vouching(peer: Peer, message: Message) -> None:
    """The collector checks ads and the negotiator demand, since there one bad item is set aside alone."""
    if peer.role not in (Role.STARTD, Role.SCHEDD):
        return
    from pybatchd.common.protocol.messages.claims import ClaimGranted
    from pybatchd.common.protocol.messages.runs import StartRun

    if isinstance(message, ClaimGranted) and not is_slot_of(message.slot.string("Name"), peer.host):
        raise ProtocolError(f"{peer.host} may not grant a claim on another host's slot")
    if isinstance(message, StartRun) and peer.domain and not is_user_of(message.user, peer.domain):
        raise ProtocolError(f"{peer.host} may vouch only for users of {peer.domain}")
