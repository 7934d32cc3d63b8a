"""The addresses that each schedd has had, so that a run can deliver its output to one that has moved.

The startd writes the list, and starters read it.
"""

from __future__ import annotations

from pathlib import Path

import structlog

from pybatchd.common.platform.json_files import read_json
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.storage import save_public

_MAX_ADDRESSES = 20
log = structlog.get_logger()


def note_schedd(home: Home, name: str, address: Address) -> None:
    known: dict[str, list[str]] = read_json(_addresses_file(home)) or {}
    if known.get(name, [])[-1:] != [str(address)]:
        known = {schedd: [each for each in past if each != str(address)] for schedd, past in known.items()}
        known[name] = [*known.get(name, []), str(address)][-_MAX_ADDRESSES:]
        try:
            save_public(_addresses_file(home), known)
        except OSError as error:
            log.warning("address_not_saved", schedd=name, reason=error.strerror)


def latest_address(home: Home, address: Address) -> tuple[str, Address]:
    """Return the name and latest address of the schedd that had this one. An unknown name is empty."""
    for name, past in (read_json(_addresses_file(home)) or {}).items():
        if str(address) in past:
            return name, Address.parse(past[-1])
    return "", address


def _addresses_file(home: Home) -> Path:
    return home.lock_file("startd").with_name("schedds.json")
