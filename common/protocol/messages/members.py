"""Joining a pool and staying in it. These messages go to and from the collector's registrar."""

from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.roles import HostRole, Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_ADMINISTER = [Route(Role.CLIENT, Role.COLLECTOR, Right.ADMINISTRATOR)]
_JOIN = [Route(Role.CLIENT, Role.COLLECTOR, Right.JOIN)]
_REPLY = [Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON)]
_MEMBER_DAEMONS = (Role.SCHEDD, Role.STARTD, Role.NEGOTIATOR)
_TO_MEMBER = [Route(Role.COLLECTOR, daemon, Right.DAEMON) for daemon in _MEMBER_DAEMONS]
_FROM_MEMBER = [Route(daemon, Role.COLLECTOR, Right.DAEMON) for daemon in _MEMBER_DAEMONS]

# A daemon and the registrar hear from each other this often, and take a longer silence for trouble.
HEARTBEAT_S = 8.0
SILENCE_S = 25.0


class Invited(Message, routes=_REPLY):
    addresses: list[str]


class Invite(Request[Invited], routes=_ADMINISTER):
    """Registers a join token."""

    host_role: HostRole
    # The secret itself never leaves the command that made the token.
    secret_hash: str
    uses: int
    lifetime_s: float
    # Empty if the host's domain follows SHARE_ACCOUNTS.
    domain: str = ""
    account: str = ""
    # The owner of a personal pool agrees that the newcomer's jobs run under the owner's account.
    may_act_as_owner: bool = False
    # The host whose name the newcomer takes. That host is revoked when the token is used.
    replaces: str = ""
    # The accounts that a workstation may vouch for, with a space between them.
    users: str = ""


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


class CentralHost(Message, routes=_REPLY + _TO_MEMBER):
    """Where the central host is, and where its replacement may appear. It answers each MemberStatus."""

    addresses: list[str]
    spares: list[str]


class LocateCentral(Request[CentralHost], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.READ)]):
    pass


class Joined(Message, routes=_REPLY):
    name: str
    host_role: HostRole
    domain: str
    central_name: str
    certificate: str
    keeps_key: bool
    handout: dict[str, str]
    central: CentralHost
    # The accounts that a workstation vouches for, with a space between them.
    users: str = ""
    # If true, `domain` holds only until the handout names another.
    follows_pool: bool = False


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
    has_new_domain: bool = False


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
    version: str = ""
    # Seconds since the epoch, or 0 for never.
    last_contact: float = 0.0
    # "ok", or what is wrong. Empty if that is not known.
    health: str = ""
    # When the daemon that speaks for the host started, on that host's clock.
    started_at: float = 0.0
    is_guest: bool = False
    # The accounts that a workstation vouches for, with a space between them.
    users: str = ""


class Members(Message, routes=_REPLY):
    members: list[MemberRow]
    warnings: list[str]


class ListMembers(Request[Members], routes=_ADMINISTER):
    pass


class QueryHosts(Request[Members], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.READ)]):
    """Asks the collector itself for the pool's hosts, without remote users and revoked hosts."""


class Revoked(Message, routes=_REPLY):
    names: list[str]
    # The submit hosts that have not yet confirmed the revocation.
    unaware: list[str]
    # How many more hosts can join with the tokens that these came with.
    open_uses: int = 0


class Revoke(Request[Revoked], routes=_ADMINISTER):
    # A host, a remote user on one host (`ann@laptop`), or a remote user everywhere.
    name: str
    withdraws_token: bool = False
    # If true, the member must not be connected, and is taken off the list.
    forgets: bool = False


class MemberStatus(Message, routes=_FROM_MEMBER):
    """A daemon sends this to the registrar on connecting, on each change, and as a heartbeat."""

    # When the host's certificate is due for renewal, in seconds since the epoch.
    renew_at: float
    revoked_keys: int
    # The digest of the handout that the host last checked, and why it refused that handout, if it did.
    handout: str
    handout_problem: str
    version: str = ""
    health: str = ""
    started_at: float = 0.0


class Revocations(Message, routes=_TO_MEMBER + _FROM_MEMBER):
    """All revocations, sent on connecting and on each change.

    A daemon first sends back the list that it has, since a restored central host may lack the latest.
    """

    keys: list[str]
    # The names of revoked hosts, except names that another host has since taken.
    hosts: list[str]
    # The pool's signature of `keys`.
    signature: str = ""


class Handout(Message, routes=_TO_MEMBER):
    """The config files that the central host hands out, by name. Sent on connecting and on each change."""

    files: dict[str, str]


class ForwardToStartd(Request[Done], routes=[*_ADMINISTER, Route(Role.COLLECTOR, Role.STARTD, Right.DAEMON)]):
    """Carries a command's request to a startd on another host, which accepts no calls from outside."""

    host: str
    # A whole frame, with a message of `machine.py`.
    frame: bytes
    id: int = 0
