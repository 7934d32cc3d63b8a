"""The small JSON files that a daemon stores, and can start without if they are damaged."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import structlog

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import account_name
from pybatchd.common.platform.atomic_write import write_atomically
from pybatchd.common.protocol.frames import ProtocolError

_Content = TypeVar("_Content")
log = structlog.get_logger()


def read_or_set_aside(
    path: Path, parse: Callable[[Any], _Content], remedy: str, warnings: list[str] | None = None
) -> _Content | None:
    """Return the parsed JSON file, or None if it is missing or damaged.

    A damaged file is renamed, so that no write replaces it. That is logged, and added to `warnings`.
    """
    try:
        return parse(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise not_ours(error) from None
    except (OSError, ValueError, TypeError, OverflowError, RecursionError, ProtocolError) as error:
        problem = f"{path} is damaged ({error})."
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    try:
        path.replace(aside)
    except FileNotFoundError:
        # Another daemon has just done the same.
        return None
    except OSError:
        raise UserError(problem, f"Move it away. {remedy}") from None
    reason = f"{problem} It is kept as {aside.name}. {remedy}"
    log.warning("stored_file_damaged", reason=reason)
    if warnings is not None:
        warnings.append(reason)
    return None


def not_ours(error: PermissionError) -> UserError:
    return UserError(
        f"the account {account_name()} may not read {error.filename}.",
        "Give the file to that account. `pymaster restore` unpacks a backup with the right owners.",
    )


def write_whole(path: Path, document: object, must_outlive_reboot: bool = True) -> None:
    """Replace the JSON file atomically. Raise OSError if it cannot be written."""
    write_atomically(path, json.dumps(document).encode(), is_durable=must_outlive_reboot)
