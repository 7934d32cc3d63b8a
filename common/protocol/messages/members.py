"""Joining a pool and staying in it. These messages go to and from the collector's registrar."""

from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import HostRole, Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_ADMINISTER = [Route(Role.CLIENT, Role.COLLECTOR, Right.ADMINISTRATOR)]
_JOIN = [Route(Role.CLIENT, Role.COLLECTOR, Right.JOIN)]
_REPLY = [Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON)]
_MEMBER_DAEMONS = (Role.SCHEDD, Role.STARTD, Role.NEGOTIATOR)
_TO_MEMBER = [Route(Role.COLLECTOR, daemon, Right.DAEMON) for daemon in _MEMBER_DAEMONS]


class Invited(Message, routes=_REPLY):
    addresses: list[str]


class Invite(Request[Invited], routes=_ADMINISTER):
    """Registers a join token."""

    host_role: HostRole
    # The secret itself never leaves the command that made the token.
    secret_hash: str
    uses: int
    lifetime_s: float
    # Empty if each host is a domain of its own.
    domain: str = ""
    account: str = ""
    # The owner of a personal pool agrees that the newcomer's jobs run under the owner's account.
    may_act_as_owner: bool = False


class GuestsKept(Message, routes=_REPLY):
    addresses: list[str]
    # The allocator's guests that have used their tokens.
    joined: list[str]


class KeepGuests(Request[GuestsKept], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.LOCAL)]):
    """Lists all guest hosts that one overflow allocator has or expects. Its other guests are revoked.

    A guest's token works once. It expires a few minutes after the last KeepGuests that listed its hash.
    """

    # Names the allocator.
    party: str
    # The hash of each guest's token, by guest name. It is empty for a guest that is known to have joined.
    guests: dict[str, str]
    # Whose jobs they may run, as `name@domain`. Empty for everybody's.
    users: list[str]
    # The longest that a guest may stay after it has joined.
    stay_s: float


class AuthorityShown(Message, routes=_REPLY):
    certificate: str


class ShowAuthority(Request[AuthorityShown], routes=_JOIN):
    """Asks for the pool's certificate. A new host checks it against its token before it sends the secret."""


class Joined(Message, routes=_REPLY):
    name: str
    host_role: HostRole
    domain: str
    central_name: str
    certificate: str
    keeps_key: bool
    handout: dict[str, str]


class Join(Request[Joined], routes=_JOIN):
    """Trades a token's secret for a certificate. A key that joined before in the same role keeps its name."""

    secret: bytes
    # Signing requests: for a new key, and for the one that the host has from an earlier join.
    request: str
    earlier_request: str
    # If this name is taken, the collector adds a number to it.
    name: str


class Certificate(Message, routes=_REPLY + _TO_MEMBER):
    """A renewed certificate."""

    text: str


class RenewCertificate(Request[Certificate], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.USER)]):
    """A remote user's commands send this, because the user runs no daemon that could be sent a new one."""


class MemberRow(Record):
    """One host or remote user, as `pymaster hosts` shows it."""

    name: str
    role: str
    # "connected", "away", "expired", "revoked", or "valid" for a remote user.
    state: str
    address: str
    domain: str
    expires_at: float
    # The state of the handout: "current", "pending", or why it was refused. Empty if that is not known.
    config: str


class Members(Message, routes=_REPLY):
    members: list[MemberRow]
    warnings: list[str]


class ListMembers(Request[Members], routes=_ADMINISTER):
    pass


class Revoked(Message, routes=_REPLY):
    names: list[str]
    # The submit hosts that have not yet confirmed the revocation.
    unaware: list[str]


class Revoke(Request[Revoked], routes=_ADMINISTER):
    # A host, a remote user on one host (`ann@laptop`), or a remote user everywhere.
    name: str


class MemberStatus(
    Message, routes=[Route(daemon, Role.COLLECTOR, Right.DAEMON) for daemon in _MEMBER_DAEMONS]
):
    """A daemon's first message to the registrar. It is sent again on each change."""

    # When the host's certificate is due for renewal, in seconds since the epoch.
    renew_at: float
    revoked_keys: int
    # The digest of the handout that the host last checked, and why it refused that handout, if it did.
    handout: str
    handout_problem: str


class Revocations(Message, routes=_TO_MEMBER):
    """All revocations, sent on connecting and on each change."""

    keys: list[str]
    # The names of revoked hosts, except names that another host has since taken.
    hosts: list[str]


class Handout(Message, routes=_TO_MEMBER):
    """The config files that the central host hands out, by name. Sent on connecting and on each change."""

    files: dict[str, str]


class ForwardToStartd(Request[Done], routes=[*_ADMINISTER, Route(Role.COLLECTOR, Role.STARTD, Right.DAEMON)]):
    """Carries a command's request to a startd on another host, which accepts no calls from outside."""

    host: str
    # A whole frame, with a message of `machine.py`.
    frame: bytes
    id: int = 0


class StartdAnswered(Message, routes=[Route(Role.STARTD, Role.COLLECTOR, Right.DAEMON)]):
    """The startd's Done or Refusal for the ForwardToStartd with this id."""

    id: int
    problem: str = ""
    remedy: str = ""
    report: list[str] = new(list)
