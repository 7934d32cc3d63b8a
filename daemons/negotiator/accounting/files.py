"""The negotiator's two stored files: usage, and the holders of concurrency limits."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import attrs

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.negotiator.accounting.limit_holders import Holding
from pybatchd.daemons.negotiator.accounting.usage import BEST_PRIORITY, Account
from pybatchd.daemons.runtime.stored_files import read_or_set_aside, write_whole

FORMAT = 1


@attrs.frozen
class StoredUsage:
    format: int
    # Seconds since the epoch.
    saved_at: float
    accounts: dict[str, Account]


def load_usage(path: Path, wall: float) -> tuple[StoredUsage, list[str]]:
    """Return the saved usage, and warnings for users. A damaged file is moved aside."""
    warnings: list[str] = []
    stored = read_or_set_aside(path, partial(_parse, path), "Usage starts from zero.", warnings)
    return stored or StoredUsage(FORMAT, wall, {}), warnings


def _parse(path: Path, document: object) -> StoredUsage:
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(
            f"this file has format {version}, and this pybatchd reads only format {FORMAT}.",
            "Run the newer pybatchd that wrote it, or move the file away to start usage from zero.",
            Location(str(path)),
        )
    stored = to_record(StoredUsage, document)
    for name, account in stored.accounts.items():
        if account.real_priority < BEST_PRIORITY or (account.factor is not None and account.factor < 1):
            raise ValueError(f"the priority of {name} is out of range")
    return stored


def save_usage(path: Path, accounts: dict[str, Account], wall: float) -> None:
    write_whole(path, attrs.asdict(StoredUsage(FORMAT, wall, accounts)))


def load_holders(path: Path) -> list[Holding]:
    consequence = "A concurrency limit may be passed until every schedd has reported what it holds."
    return read_or_set_aside(path, lambda rows: [(str(a), str(b)) for a, b in rows], consequence) or []


def save_holders(path: Path, holdings: list[Holding]) -> None:
    write_whole(path, holdings)
