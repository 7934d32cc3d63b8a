"""What all parts of a daemon's networking know about that daemon."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from pybatchd.common.config import Config
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.protocol.messages.session import Hello
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import HostsRevoked
from pybatchd.daemons.runtime.net.host_tasks import MasterTasks
from pybatchd.daemons.runtime.net.link import Link, Session

# Connects to a daemon by name, or to a schedd by address.
Dial = Callable[[str | Address, Hello], Awaitable[Link]]


class Streams(Protocol):
    """Serves the streams to running jobs. `user_of` checks a ticket, and may raise UserError."""

    def user_of(self, hello: Hello) -> str: ...
    async def serve(self, link: Link, hello: Hello) -> None: ...


class Endpoint:
    """A daemon's identity and configuration, and the hooks through which the network calls it."""

    # A daemon that listens, or dials other hosts, sets this and keeps it current.
    config: Config

    def __init__(self, home: Home, role: Role, name: str, nursery: trio.Nursery) -> None:
        self.home = home
        self.role = role
        self.name = name
        self.nursery = nursery
        self.on_revoked: Callable[[HostsRevoked], None] = lambda revoked: None
        # The schedd sets this. It returns the name of the shadow that serves a run, if the ticket is valid.
        self.on_ticket: Callable[[str, str], str | None] = lambda run, ticket: None
        # The schedd sets these too.
        self.streams: Streams | None = None
        self.files: Session | None = None
        # The collector sets this. It gets a member's key id, and why that member's version was refused.
        self.on_outdated: Callable[[str, str], None] = lambda key_id, reason: None
        self.tasks = MasterTasks()
        # The collector sets this to the session for callers that ask for its registrar.
        self.registrar: Session | None = None
