"""Reads the files that outlive a startd: its saved state and its signing key."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from pybatchd.common.platform.private_files import replace_durably
from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.runtime.stored_files import read_or_set_aside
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
        replace_durably(path, key, is_public=False)
    return key
