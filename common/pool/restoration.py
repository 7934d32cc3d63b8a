"""The note that `pymaster restore` leaves for the schedd, so that no job runs twice at once."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pybatchd.common.pool.home import Home


class Restoration(NamedTuple):
    """The clusters below `first_cluster` come from a backup. Their jobs may have been started since."""

    first_cluster: int = 0
    # Seconds since the epoch.
    at: int = 0


def restoration_file(home: Home) -> Path:
    return home.state_folder / "restoration.json"
