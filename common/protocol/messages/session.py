"""The messages that every connection and every daemon understands."""

from enum import StrEnum

from pybatchd.common.protocol.frames import Fields
from pybatchd.common.protocol.records import new
from pybatchd.common.protocol.roles import HostRole, Right, Role, Route
from pybatchd.common.protocol.schema import Message

# Hello and Welcome come before a connection has rights, and a Refusal may be sent on any connection.
_NEEDS_NO_RIGHT: list[Route] = []
_DAEMONS = [role for role in Role if role not in (Role.CLIENT, Role.MASTER)]


class _Handshake(Message, routes=None):
    """A message that a peer of another protocol version must be able to read."""

    def to_fields(self) -> Fields:
        """Leave out the fields that have their defaults, since the other version may not know them."""
        return {name: value for name, value in vars(self).items() if value != getattr(type(self), name, ...)}


class Welcome(Message, routes=_NEEDS_NO_RIGHT):
    """Admits the caller, and says which daemon it has reached."""

    role: Role
    name: str


class Hello(_Handshake, routes=_NEEDS_NO_RIGHT):
    """The caller's first frame. Every protocol version must keep its name and its `version` field."""

    version: int
    role: Role
    # The nonce by which a caller on this host proves its account. Empty over TLS.
    proof: str
    # A daemon's name in the pool: its host's name, for a schedd or startd.
    name: str = ""
    # Who is meant, if not the daemon that listens: a collector's "registrar" or "negotiator", a schedd's
    # "files", its "shadow" or "stream", which `run` and `ticket` pick, or the "logins" of either.
    to: str = ""
    run: str = ""
    ticket: str = ""
    # From a command: the daemon on another host to be relayed to. It is "collector" or an address.
    via: str = ""
    # From a schedd: where other hosts reach it. The host 0.0.0.0 means the address that it calls from.
    public_address: str = ""
    # From a daemon that relays a caller: what that caller has proved. The caller has no account here.
    host_role: HostRole | None = None
    # From the dashboard service: the secret of the login whose user it acts for. See `logins.py`.
    login: str = ""
    # From a workstation that relays a command to another host's schedd: the account that the command proved.
    account: str = ""


class Refusal(_Handshake, routes=_NEEDS_NO_RIGHT):
    """Answers a request that was refused, and so changed nothing."""

    problem: str
    remedy: str = ""
    # If true, the reason is that the caller does not own the job.
    is_denied: bool = False


class Done(
    Message,
    routes=[
        Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON),
        Route(Role.NEGOTIATOR, Role.CLIENT, Right.DAEMON),
        Route(Role.STARTD, Role.CLIENT, Right.LOCAL),
    ],
):
    """Answers a request that succeeded and needs no reply of its own."""

    # What happened, as lines for a command to print.
    report: list[str] = new(list)


class WindDown(StrEnum):
    """How a daemon is to empty itself of jobs."""

    NO = "no"
    # Start nothing more, and let running jobs finish.
    PEACEFUL = "peaceful"
    # Start nothing more, and evict running jobs.
    EVICT = "evict"
    # As EVICT, but only until the machine has slept. Only the startd gets it.
    SLEEP = "sleep"


class Ping(Message, routes=[Route(Role.MASTER, daemon, Right.LOCAL) for daemon in _DAEMONS]):
    """Repeats all that the master wants of a daemon, so that neither needs any history after a restart."""

    wind_down: WindDown
    # With EVICT, how long a job has between its soft signal and the kill.
    grace_s: float
    # Changes whenever a new configuration has been accepted.
    config_serial: str


class Pong(Message, routes=[Route(daemon, Role.MASTER, Right.LOCAL) for daemon in _DAEMONS]):
    # If true, stopping the daemon now would interrupt nothing.
    quiet: bool
    # If true, a worker keeps inputs for later jobs, so it is not stopped just for being idle.
    has_cache: bool = False
