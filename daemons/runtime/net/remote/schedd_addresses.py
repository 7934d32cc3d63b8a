"""Where each schedd has been found, so that a run can deliver to one whose address has changed since.

The startd writes the list, and starters read it.
"""

from __future__ import annotations

from pathlib import Path

import structlog

from pybatchd.common.platform.json_files import read_json
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.storage import save_public

_MOST_ADDRESSES = 20
log = structlog.get_logger()


def note_schedd(home: Home, name: str, address: Address) -> None:
    known: dict[str, list[str]] = read_json(_moves_file(home)) or {}
    if known.get(name, [])[-1:] != [str(address)]:
        known = {schedd: [each for each in past if each != str(address)] for schedd, past in known.items()}
        known[name] = [*known.get(name, []), str(address)][-_MOST_ADDRESSES:]
        try:
            save_public(_moves_file(home), known)
        except OSError as error:
            log.warning("address_not_saved", schedd=name, reason=error.strerror)


def follow_moves(home: Home, address: Address) -> tuple[str, Address]:
    """The name and latest address of the schedd that had this one. The name is empty if it is not known."""
    for name, past in (read_json(_moves_file(home)) or {}).items():
        if str(address) in past:
            return name, Address.parse(past[-1])
    return "", address


def _moves_file(home: Home) -> Path:
    return home.lock_file("startd").with_name("schedds.json")
