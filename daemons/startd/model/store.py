"""The file through which a drain, and what was decided about runs, outlive the startd."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import attrs

from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.runtime.stored_files import read_or_set_aside, write_whole
from pybatchd.daemons.startd.model.records import SavedState


def read_saved(path: Path) -> SavedState:
    remedy = "If the machine was drained or paused, do that again."
    return read_or_set_aside(path, lambda fields: to_record(SavedState, fields), remedy) or SavedState()


def signing_key(path: Path) -> bytes:
    """The secret with which this host's startds know each other's runs."""
    with contextlib.suppress(OSError):
        if key := path.read_bytes():
            return key
    key = os.urandom(32)
    with contextlib.suppress(OSError):
        path.write_bytes(key)
    return key


def write_saved(path: Path, saved: SavedState, must_outlive_reboot: bool) -> None:
    """Raises OSError."""
    write_whole(path, attrs.asdict(saved), must_outlive_reboot)
