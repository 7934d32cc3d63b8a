"""How a joined host takes a handout: a daemon stores the offer, and the master has it checked."""

from __future__ import annotations

from pathlib import Path

from pybatchd.common.config.handout import MAX_HANDOUT_BYTES, parse_handout
from pybatchd.common.platform.foreign_files import open_plain_file
from pybatchd.common.platform.json_files import read_json
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import SecurityPaths
from pybatchd.common.pool.security.storage import save_public

# JSON spends up to six bytes on a character, and twice that beyond the first plane.
_MOST_OFFER_BYTES = 13 * MAX_HANDOUT_BYTES


def read_offer(home: Home) -> dict[str, str] | None:
    path = SecurityPaths(home).offered_handout
    try:
        with open_plain_file(path) as file:
            return parse_handout(file.read(_MOST_OFFER_BYTES), str(path))
    except FileNotFoundError:
        return None


def read_verdict(home: Home) -> tuple[str, str]:
    """Return the digest of the handout that was checked last, and why it was refused, if it was."""
    digest, problem = read_json(_verdict_file(home)) or ("", "")
    return digest, problem


def save_verdict(home: Home, digest: str, problem: str) -> None:
    save_public(_verdict_file(home), [digest, problem])


def _verdict_file(home: Home) -> Path:
    return home.path / "handout-verdict.json"
