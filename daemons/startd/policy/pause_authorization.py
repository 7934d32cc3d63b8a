"""Lets the PAUSE_USERS pause a system pool's machine without being its administrators."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.pool.control.owners import find_person
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.machine import PauseMachine, ResumeMachine
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link


def admit_to_pause(home: Home, config: Config, link: Link) -> bool:
    """Return whether the caller is one of the PAUSE_USERS. If so, limit its link to pause and resume."""
    peer = link.peer
    if peer.role is not Role.CLIENT or peer.host or peer.is_remote_user:
        return False
    person = find_person(home, peer.account)
    names = config.words("PAUSE_USERS")
    if person is None or not any(name == "*" or find_person(home, name) == person for name in names):
        return False
    link.check = _check_request
    return True


def _check_request(message: Message) -> None:
    if not isinstance(message, PauseMachine | ResumeMachine):
        raise UserError("only this host's administrator may drain or vacate it.", "You may `pymaster pause`.")
