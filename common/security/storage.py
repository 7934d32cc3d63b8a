"""Writing keys, certificates and lists so that a crash leaves the old file or the new one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.home import Home
from pybatchd.common.platform.private_files import make_private_folder, replace_durably
from pybatchd.common.security.membership import Membership, Vault, membership_file


class Term(NamedTuple):
    """Of a certificate, in seconds since the epoch."""

    renew_at: float
    expires_at: float


def create_vault(home: Home) -> Vault:
    vault = Vault(home)
    make_private_folder(vault.folder, owned_like=home.state_folder)
    return vault


def save_secret(path: Path, text: str) -> None:
    replace_durably(path, text.encode("utf-8"), is_public=False)


def save_public(path: Path, value: object) -> None:
    replace_durably(path, json.dumps(value).encode("ascii"), is_public=True)


def save_membership(home: Home, membership: Membership) -> None:
    save_public(membership_file(home), membership)


def read_term(vault: Vault) -> Term:
    """From the line above the PEM block, which spares daemons a certificate parser. Zeros if unreadable."""
    try:
        _, renew_at, expires_at = vault.certificate.read_bytes().partition(b"\n")[0].split()
        return Term(float(renew_at), float(expires_at))
    except (OSError, ValueError):
        return Term(0.0, 0.0)
