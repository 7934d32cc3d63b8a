"""What a host has learnt about its central host: the latest epoch, and where to look for it.

Every certificate states the epoch of the central host that signed it, and `pymaster restore` raises the
epoch. So any certificate of a later epoch proves that the central host of an earlier one has been replaced.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.json_files import read_json
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.membership import CertificateHolder, Membership, SecurityPaths
from pybatchd.common.pool.security.storage import save_public
from pybatchd.common.protocol.roles import HostRole

OUTDATED = "it is a central host that a restored one has replaced"


class CentralRecord(NamedTuple):
    epoch: int
    addresses: list[Address]
    # Where a replacement may appear.
    spares: list[Address]

    @property
    def places(self) -> list[Address]:
        """Where to dial the collector."""
        return list(dict.fromkeys([*self.addresses, *self.spares]))

    def places_of_schedd(self, address: Address) -> list[Address]:
        """Return where to dial a schedd. On the central host, it may be at any of that host's addresses."""
        hosts = dict.fromkeys(each.host for each in self.addresses)
        return [Address(host, address.port) for host in hosts] if address.host in hosts else [address]

    def outdates(self, holder: CertificateHolder) -> bool:
        return holder.host_role is HostRole.CENTRAL and holder.epoch < self.epoch

    def reached_at(self, address: Address) -> CentralRecord:
        """Return the record with this address of the central host first."""
        return self._replace(addresses=list(dict.fromkeys([address, *self.addresses])))


def read_central(home: Home, membership: Membership) -> CentralRecord:
    for path in _files(home):
        with contextlib.suppress(OSError, ValueError, TypeError):
            epoch, *lists = read_json(path)
            return CentralRecord(int(epoch), *([Address(*each) for each in places] for places in lists))
    return CentralRecord(membership.epoch, membership.addresses, [])


def save_central(home: Home, record: CentralRecord) -> None:
    lasting, public = _files(home)
    save_public(lasting, record)
    # The folder is missing on a host that has never run a daemon.
    with contextlib.suppress(FileNotFoundError):
        save_public(public, record)


def is_replaced(home: Home, membership: Membership | None) -> bool:
    """Whether this is a central host that has met a certificate of its successor."""
    if membership is None or membership.host_role is not HostRole.CENTRAL:
        return False
    return read_central(home, membership).epoch > membership.epoch


def replaced_error() -> UserError:
    return UserError(
        "this central host has been replaced by a restored one, and starts no more jobs.",
        "Use the new one, and run `pymaster stop` here.",
    )


def _files(home: Home) -> tuple[Path, Path]:
    """Return the record and its copy for starters, which cannot enter a system pool's security folder."""
    return SecurityPaths(home).central, home.lock_file("startd").with_name("central.json")
