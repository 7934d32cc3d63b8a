"""What this package needs to know about a pool's folder."""

from pathlib import Path
from typing import Protocol


class PoolFolders(Protocol):
    """The part of `pool.home.Home` that is used here, below the layer of `pool`."""

    path: Path
    owner: str
    worker_folder: Path
    execute_folder: Path

    def lock_file(self, daemon: str) -> Path: ...
