"""Writing keys, certificates and lists so that a crash leaves the old file or the new one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.platform.private_files import make_private_folder, replace_durably
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import Membership, SecurityPaths, membership_file


class CertificateTerm(NamedTuple):
    """When a certificate is due for renewal and when it expires, in seconds since the epoch."""

    renew_at: float
    expires_at: float


def create_security_folder(home: Home) -> SecurityPaths:
    security_paths = SecurityPaths(home)
    make_private_folder(security_paths.folder, owned_like=home.state_folder)
    return security_paths


def save_secret(path: Path, text: str) -> None:
    replace_durably(path, text.encode("utf-8"), is_public=False)


def save_public(path: Path, value: object) -> None:
    replace_durably(path, json.dumps(value).encode("ascii"), is_public=True)


def save_membership(home: Home, membership: Membership) -> None:
    save_public(membership_file(home), membership)


def read_term(security_paths: SecurityPaths) -> CertificateTerm:
    """Read the line above the certificate's PEM block, which needs no parser. Return zeros on failure."""
    try:
        _, renew_at, expires_at = security_paths.certificate.read_bytes().partition(b"\n")[0].split()
        return CertificateTerm(float(renew_at), float(expires_at))
    except (OSError, ValueError):
        return CertificateTerm(0.0, 0.0)
