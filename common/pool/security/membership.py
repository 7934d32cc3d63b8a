"""What a folder knows of the pool that it opened or joined, and where it keeps its secrets."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.status_files import read_published
from pybatchd.common.pool.home import Address, Home

INVITE_AGAIN = "Run `pymaster invite` on the central host, and the command that it prints here."


class HostRole(StrEnum):
    """What a caller from another host has shown. A certificate names one of the first four."""

    CENTRAL = "central"
    SUBMIT = "submit"
    EXECUTE = "execute"
    USER = "user"
    # The secret of one run.
    TICKET = "ticket"
    STRANGER = "stranger"

    @property
    def in_words(self) -> str:
        others = {"user": "a remote user", "ticket": "the holder of a ticket", "stranger": "a stranger"}
        return others.get(self, f"{'an' if self is HostRole.EXECUTE else 'a'} {self} host")


class Membership(NamedTuple):
    """Holds no secret, so every account of the host may read it."""

    name: str
    standing: HostRole
    # The pool's own certificate, in PEM.
    authority: str
    central_name: str
    # Where the collector may be reached. Empty on the central host.
    addresses: list[Address]


class SecurityPaths:
    """The files that only the account of the daemons can read."""

    def __init__(self, home: Home) -> None:
        self.folder = home.path / "security"
        self.key = self.folder / "key.pem"
        self.certificate = self.folder / "certificate.pem"
        self.revoked = self.folder / "revoked.json"
        self.offered_handout = self.folder / "handout.json"
        # On the central host only.
        self.authority_key = self.folder / "authority-key.pem"
        self.roster = self.folder / "roster.json"


def membership_file(home: Home) -> Path:
    return home.path / "pool.json"


def read_membership(home: Home) -> Membership | None:
    """None while the pool is closed to other hosts."""
    try:
        text = read_published(membership_file(home))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    import json

    try:
        name, standing, authority, central_name, addresses = json.loads(text)
        return Membership(name, HostRole(standing), authority, central_name, [Address(*a) for a in addresses])
    except (ValueError, TypeError):
        raise UserError(f"{membership_file(home)} is damaged.", "Restore it, or delete it.") from None
