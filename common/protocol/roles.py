"""The words in which a message declares who may send it to whom. `rights.py` applies them."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class Role(StrEnum):
    """The kind of process at one end of a connection."""

    CLIENT = "client"
    MASTER = "master"
    COLLECTOR = "collector"
    NEGOTIATOR = "negotiator"
    SCHEDD = "schedd"
    SHADOW = "shadow"
    STARTD = "startd"
    STARTER = "starter"
    DAGMAN = "dagman"
    DASHBOARD = "dashboard"


class HostRole(StrEnum):
    """What a peer on another host has proved itself to be. A certificate names one of the first five."""

    CENTRAL = "central"
    SUBMIT = "submit"
    EXECUTE = "execute"
    # An execute host with a queue of its own, which speaks only for the users in its certificate.
    WORKSTATION = "workstation"
    USER = "user"
    # The peer has shown the transfer ticket of one run.
    TICKET = "ticket"
    # The peer has shown nothing, as when a host comes to join the pool.
    STRANGER = "stranger"

    @property
    def in_words(self) -> str:
        others = {"user": "a remote user", "ticket": "the holder of a ticket", "stranger": "a stranger"}
        others["workstation"] = "a workstation"
        return others.get(self, f"{'an' if self is HostRole.EXECUTE else 'a'} {self} host")

    @property
    def is_submit_host(self) -> bool:
        """Whether a host that has joined in this role keeps a queue."""
        return self in (HostRole.SUBMIT, HostRole.WORKSTATION)

    @property
    def is_execute_host(self) -> bool:
        return self in (HostRole.EXECUTE, HostRole.WORKSTATION)


class Right(Enum):
    """What a sender needs. A process of the receiver's own host has every right but ADMINISTRATOR."""

    # The sender must be on the receiver's host, and run the pool there.
    ADMINISTRATOR = auto()
    # The sender must be on the receiver's host.
    LOCAL = auto()
    # The sender may also be a daemon on any host of the pool that is certified to run that daemon.
    DAEMON = auto()
    # The sender may also be a command on any host of the pool, or a remote user.
    READ = auto()
    # The sender may also be a remote user, or a user whom a workstation vouches for.
    USER = auto()
    # The sender may be anywhere, if it holds the run's transfer ticket.
    TICKET = auto()
    # The sender may be anywhere, if it shows no certificate.
    JOIN = auto()


class Route(NamedTuple):
    """One way that a message may travel, and the right that its sender needs."""

    sender: Role
    receiver: Role
    right: Right
