"""What a host knows about the pool that it opened or joined, and where it keeps its secrets."""

from pathlib import Path
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.status_files import read_published
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.protocol.roles import HostRole

INVITE_AGAIN = "Run `pymaster invite` on the central host, and the command that it prints here."


class CertificateHolder(NamedTuple):
    """What a certificate says of its holder."""

    name: str
    host_role: HostRole
    key_id: str = ""
    # The UID_DOMAIN whose users a submit host or a workstation may vouch for.
    domain: str = ""
    # A remote user's account name.
    account: str = ""
    # For a guest, the only users whose jobs it may run, or none for everybody. For a workstation, the only
    # accounts that it may vouch for.
    users: tuple[str, ...] = ()
    # The epoch of the central host that signed it. See `central_record.py`.
    epoch: int = 0


class Membership(NamedTuple):
    """The contents of `pool.json`. It holds no secret, so every account of the host may read it."""

    name: str
    host_role: HostRole
    # The certificate of the pool's certificate authority, in PEM.
    authority: str
    central_name: str
    # Where the collector was when this host joined. Empty on the central host.
    addresses: list[Address]
    # The central host's own epoch. It is 0 on other hosts.
    epoch: int = 0


class SecurityPaths:
    """The files that only the daemons' account can read."""

    def __init__(self, home: Home) -> None:
        self.folder = home.path / "security"
        self.key = self.folder / "key.pem"
        self.certificate = self.folder / "certificate.pem"
        self.revoked = self.folder / "revoked.json"
        self.offered_handout = self.folder / "handout.json"
        self.central = self.folder / "central.json"
        # On the central host only.
        self.authority_key = self.folder / "authority-key.pem"
        self.roster = self.folder / "roster.json"


def membership_file(home: Home) -> Path:
    return home.path / "pool.json"


def read_membership(home: Home) -> Membership | None:
    """Return None while the pool has only this host."""
    try:
        text = read_published(membership_file(home))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    import json

    try:
        name, host_role, authority, central_name, addresses, *epoch = json.loads(text)
        return Membership(
            name,
            HostRole(host_role),
            authority,
            central_name,
            [Address(*a) for a in addresses],
            *map(int, epoch),
        )
    except (ValueError, TypeError):
        raise UserError(f"{membership_file(home)} is damaged.", "Restore it, or delete it.") from None
