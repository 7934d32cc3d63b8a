"""The files through which the startd and the starters of a host share out the room for cached inputs."""

from __future__ import annotations

import contextlib
from pathlib import Path

from pybatchd.common.platform.foreign_files import open_plain_file
from pybatchd.common.platform.json_files import write_json
from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.pool.home import SERVICE_FOLDER, Home

_MOST_DIGITS = 20


def publish_size(home: Home, size: int) -> None:
    """Tell the startd how many bytes this starter's cache holds."""
    if size:
        _write(_size_file(home), size)
    else:
        remove_tree(str(_size_file(home)))


def count_caches(home: Home) -> int:
    """Return how many starters of this host have cached inputs, as far as the startd has said."""
    return _read(_count_file(home)) if home.is_system else 0


def add_up_sizes(home: Home) -> int:
    """Return the bytes in all caches of the host, and tell the starters how many they are."""
    if not home.is_system:
        return _read(_size_file(home))
    sizes = [size for owner in home.owners() if (size := _read(_size_file(Home(home.path, owner))))]
    if len(sizes) != count_caches(home):
        _write(_count_file(home), len(sizes))
    return sum(sizes)


def _size_file(home: Home) -> Path:
    return home.worker_folder / "input-cache-bytes"


def _count_file(home: Home) -> Path:
    return home.run_folder / SERVICE_FOLDER / "input-caches"


def _write(path: Path, number: int) -> None:
    with contextlib.suppress(OSError):
        write_json(path, number, least_bytes=_MOST_DIGITS)
        path.chmod(0o644)


def _read(path: Path) -> int:
    # A job can put anything in the place of its starter's file.
    try:
        with open_plain_file(path) as file:
            return max(int(file.read(_MOST_DIGITS)), 0)
    except (OSError, ValueError):
        return 0
