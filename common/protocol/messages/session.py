"""What every connection and every daemon understands."""

from enum import StrEnum

import attrs

from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(*Role)
@attrs.define
class Hello(Message):
    """The caller's first frame. Answered by Welcome or Refusal."""

    version: int
    role: Role
    proof: str
    # A daemon's name in the pool: its host's name, for a schedd or startd.
    name: str = ""
    # Optional features. A peer sends a newer field only to one that lists it here.
    capabilities: list[str] = attrs.Factory(list)
    # Who is meant, if not the daemon that listens: a collector's "registrar" or "negotiator", or a schedd's
    # "shadow", which `run` and `ticket` pick.
    to: str = ""
    run: str = ""
    ticket: str = attrs.field(default="", repr=False)
    # From a command: pass me on to another host, which is "collector" or a schedd's address.
    via: str = ""
    # From a schedd: where other hosts reach it. The host 0.0.0.0 stands for wherever the call comes from.
    door: str = ""
    # From a daemon that passes a caller on: what that caller has shown. It has no account here.
    standing: HostRole | None = None


@sent_by(*Role)
@attrs.define
class Welcome(Message):
    role: Role
    name: str
    capabilities: list[str] = attrs.Factory(list)


@sent_by(*Role)
@attrs.define
class Refusal(Message):
    """The answer to any request that changed nothing."""

    problem: str
    remedy: str = ""


@sent_by(*Role)
@attrs.define
class Done(Message):
    """The answer to a request that needs no message of its own."""

    # What happened, as lines for a command to print.
    report: list[str] = attrs.Factory(list)


class WindDown(StrEnum):
    NO = "no"
    # Start nothing more, and let running jobs finish.
    PEACEFUL = "peaceful"
    # Start nothing more, and evict running jobs.
    EVICT = "evict"
    # As EVICT, but only until the machine has slept. Only the startd gets it.
    SLEEP = "sleep"


@sent_by(Role.MASTER)
@attrs.define
class Ping(Message):
    """Repeats all that the master wants, so that a new daemon or a new master needs no history."""

    wind_down: WindDown
    # With EVICT, how long a job has between its soft signal and the kill.
    grace_s: float
    # Changes whenever a new configuration has been accepted.
    config_serial: str


@sent_by(*Role)
@attrs.define
class Pong(Message):
    # Stopping the daemon now would interrupt nothing.
    quiet: bool
