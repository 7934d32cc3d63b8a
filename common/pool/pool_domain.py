"""Which hosts share the central host's UID_DOMAIN, and how they learn of it."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.config import Config
from pybatchd.common.protocol.roles import HostRole

SHARING_SETTING = "SHARE_ACCOUNTS"
# The file that `join` writes on a host with a queue takes UID_DOMAIN from this macro of the handout.
DOMAIN_MACRO = "CERTIFIED_DOMAIN"
# This name sorts after the administrator's files of the handout.
_HANDOUT_FILE = "~domain.conf"


class PoolDomain(NamedTuple):
    """The central host's UID_DOMAIN, and whether all hosts share it. Workstations always do."""

    name: str = ""
    is_shared: bool = False

    @classmethod
    def of(cls, config: Config) -> PoolDomain:
        return cls(config.text("UID_DOMAIN") or "", config.boolean(SHARING_SETTING))

    def for_role(self, role: HostRole) -> str:
        """Return the domain of a host whose invitation names none, or "" if it keeps its own."""
        shares = role is HostRole.WORKSTATION or (self.is_shared and role is not HostRole.USER)
        return self.name if shares else ""


def domain_handout(role: HostRole, domain: str) -> dict[str, str]:
    """Return the file of the handout that gives a host this domain."""
    return (
        {_HANDOUT_FILE: f"{DOMAIN_MACRO if role.is_submit_host else 'UID_DOMAIN'} = {domain}\n"}
        if domain
        else {}
    )
