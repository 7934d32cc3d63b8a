"""Reads and writes the files of a DAG run."""

from __future__ import annotations

import os

import attrs

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.platform.atomic_write import write_atomically
from pybatchd.common.textfile import read_text


@attrs.define
class FileCache:
    """The files' texts as first read, so that loading a DAG again gives the same DAG despite later edits."""

    by_path: dict[str, str] = attrs.Factory(dict)

    def read(self, path: str, what: str) -> str:
        if path not in self.by_path:
            self.by_path[path] = read_plain_file(path, what)
        return self.by_path[path]

    def exists(self, path: str) -> bool:
        if path not in self.by_path and os.path.exists(path):
            self.read(path, "file")
        return path in self.by_path


def read_plain_file(path: str, what: str, where: Location | None = None) -> str:
    """Return the file's text. A pipe is refused, since reading it could block for ever."""
    if not os.path.isfile(path) and os.path.exists(path):
        raise UserError(f'The {what} "{path}" is not a plain file.', "Check its name.", where)
    return read_text(path, what, where=where)


def replace_file(path: str, text: str, *, is_durable: bool = False) -> None:
    """Write a text file atomically. A device or a pipe is refused, since it would be replaced."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(0, "it is not a plain file", path)
    data = text.replace("\n", os.linesep).encode("utf-8", "surrogateescape")
    write_atomically(path, data, is_durable=is_durable)
