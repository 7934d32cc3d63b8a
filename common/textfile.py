"""Reads text files in UTF-8, UTF-16 or UTF-32, with any line endings."""

from __future__ import annotations

import json
import os

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.platform.unlocked_read import read_ignoring_locks

MAX_FILE_BYTES = 256 * 2**20


def decode(data: bytes) -> str:
    """Return the text without a BOM and with LF line ends. Invalid UTF-8 becomes surrogate escapes."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` have a BOM at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def read_text(
    path: str | os.PathLike[str],
    what: str = "file",
    *,
    where: Location | None = None,
    limit: int = MAX_FILE_BYTES,
) -> str:
    """Read and decode a file of at most `limit` bytes. `where` is the line that named it, for errors."""
    name = os.fspath(path)
    try:
        data = read_ignoring_locks(name, limit)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f'Cannot read the {what} "{name}": {cause}.', "Check its name and permissions.", where
        ) from None
    if data is None:
        raise UserError(
            f'The {what} "{name}" is larger than the limit of {limit / 2**20:g} MiB.',
            "Check that it is the right file, or split it.",
            where,
        )
    text = decode(data)
    if "\0" in text:
        raise UserError(
            f'The {what} "{name}" is not text: it has a NUL byte.',
            "Check that it is the right file, and save it as plain text.",
            Location(name, text.count("\n", 0, text.index("\0")) + 1),
        )
    return text
