"""Reads and writes the files that outlive a startd: its saved state and its signing key."""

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
    """Return the key with which this host's startds sign runs, and create it if it is missing."""
    with contextlib.suppress(OSError):
        if key := path.read_bytes():
            return key
    key = os.urandom(32)
    with contextlib.suppress(OSError):
        path.write_bytes(key)
    return key


def write_saved(path: Path, saved: SavedState, must_outlive_reboot: bool) -> None:
    """Replace the file in one step. Raises OSError."""
    write_whole(path, attrs.asdict(saved), must_outlive_reboot)
