"""Small files that one process writes while others read them."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any


def write_json(path: Path, value: object) -> None:
    """A reader sees the old file or the new one, whole."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_text(json.dumps(value), encoding="ascii")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    """None if the file is missing, or was torn by a power loss."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def read_tail(path: Path, most_bytes: int = 2**16) -> str:
    """The end of a log. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes).decode("utf-8", "replace")
    except OSError:
        return ""
