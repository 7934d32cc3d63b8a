"""Decides which schedds the startd stays connected to."""

from __future__ import annotations

from collections.abc import Iterable

from pybatchd.common.pool.home import Address
from pybatchd.daemons.startd.model.events import Context, DialSchedds


class ScheddAddresses:
    """The schedds that the collector lists, and those that are being dialled."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._listed: dict[str, str] = {}
        self._dialled: dict[str, str] = {}

    def take_list(self, addresses: dict[str, str]) -> None:
        self._listed = {}
        for name, address in addresses.items():
            try:
                self._listed[name] = str(Address.parse(address))
            except ValueError as error:
                self._context.warn("schedd_address_invalid", schedd=name, reason=str(error))

    def dial(self, with_runs: Iterable[str]) -> None:
        """Dial the listed schedds, and keep those in use, since a restarted collector lists none at first."""
        in_use = {*self._context.schedds, *with_runs}
        kept = {name: address for name, address in self._dialled.items() if name in in_use}
        self._dialled = kept | self._listed
        self._context.effects.append(DialSchedds(frozenset(self._dialled.values())))
