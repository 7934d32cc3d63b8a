"""Which slots and users a host may speak for."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.pool.worker_names import REMOTE_DOMAIN

MAX_USERS_OF_A_WORKSTATION = 100


def is_slot_of(name: str, host: str) -> bool:
    return name.rpartition("@")[2] == host


class Vouching(NamedTuple):
    """The users whose jobs a host with a queue may start."""

    host: str
    domain: str
    # A workstation's accounts. None for a submit host, which vouches for its whole domain and remote users.
    accounts: tuple[str, ...] | None = None

    def covers_user(self, user: str) -> bool:
        name, _, domain = user.rpartition("@")
        if self.accounts is not None:
            return name in self.accounts and domain.lower() == self.domain.lower()
        # No other host has this one's name as its domain, so it may always vouch for that.
        return bool(name) and (
            domain.lower() in (self.domain.lower(), self.host.lower()) or domain == REMOTE_DOMAIN
        )

    def covers_submitter(self, submitter: str) -> bool:
        """A submitter is a user, with any accounting groups in front: `physics.ann@example.org`."""
        name, _, domain = submitter.rpartition("@")
        last = next((each for each in self.accounts or () if name.endswith(f".{each}")), name)
        return self.covers_user(f"{last}@{domain}")

    def __str__(self) -> str:
        if self.accounts is None:
            return f"users of {self.domain}"
        return ", ".join(f"{name}@{self.domain}" for name in self.accounts)
