"""Looks at the files that jobs name. Each check raises UserError, and is made once for a path."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad.limits import TextCache
from pybatchd.common.submit.values import CURLY_QUOTES, KB, OWN_LINE
from pybatchd.common.transfer.folder_walk import entries_below

_HEAD_BYTES = 16384


class Disk:
    """The file checks of one submit, whose results are cached."""

    def __init__(self) -> None:
        self.input_kb: Callable[[str], int] = TextCache(_input_kb).__getitem__
        programs = TextCache(_program, extra_weight=lambda size_and_head: len(size_and_head[1]))
        self.program: Callable[[str], tuple[int, bytes]] = programs.__getitem__
        self.listing: Callable[[str], list[str]] = TextCache(_listing).__getitem__
        self.can_write_in: Callable[[str], bool] = TextCache(_can_write_in).__getitem__

    def check_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            raise UserError(f"There is no folder {path}.", "Create it, or correct the name.")

    def check_output(self, path: str) -> None:
        """Check that the file can be written, or created along with its missing folders."""
        exists = os.access(path, os.F_OK)
        if exists and os.path.isdir(path):
            raise UserError(f"{path} is a folder.", "Name a file inside it.")
        if not (os.access(path, os.W_OK) if exists else self.can_write_in(paths.folder_of(path))):
            raise UserError(f"You may not write {path}.", "Choose another place, or change its permissions.")


class TrustingDisk(Disk):
    """Leaves it to the run to find a missing input or an output that cannot be written."""

    def __init__(self) -> None:
        super().__init__()
        measure = self.input_kb
        self.input_kb = lambda path: measure(path) if os.access(path, os.R_OK) else 0

    def check_output(self, path: str) -> None:
        pass


class UnseenDisk(Disk):
    """Passes every check. The schedd uses it to materialize jobs, since it cannot see the user's files."""

    def __init__(self) -> None:
        self.input_kb = lambda path: 0
        self.program = lambda path: (0, b"")
        self.listing = lambda path: []
        self.can_write_in = lambda path: True

    def check_folder(self, path: str) -> None:
        pass

    def check_output(self, path: str) -> None:
        pass


def _can_write_in(folder: str) -> bool:
    """Whether files can be made in the folder. If it is missing, its nearest existing parent decides."""
    while not os.path.isdir(folder):
        if os.path.lexists(folder) or folder == paths.folder_of(folder):
            raise UserError(f"{folder} is not a folder.", "Correct the name.")
        if (name := paths.base_name(folder)).startswith(("~", "$")):
            raise UserError(
                f"There is no folder {folder}, and no shell expands {name} here.",
                "Write the full path, or use $ENV(NAME), as in $ENV(HOME).",
            )
        folder = paths.folder_of(folder)
    return os.access(folder, os.W_OK)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _input_kb(path: str) -> int:
    """Return the size in KB of a readable file, or of everything in a folder."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}.",
            "Input files are relative to initialdir, and only commas separate them in a list.",
        ) from None
    if not os.access(path, os.R_OK):
        raise UserError(f"You may not read {path}.", "Change its permissions.")
    if not stat.S_ISDIR(status.st_mode):
        return _kb(status)
    total = 0
    for entry in entries_below(path):
        # The transfer reports a broken link, or a file that has gone by then.
        with contextlib.suppress(OSError):
            total += 0 if entry.is_dir() else _kb(entry.stat())
    return total


def _program(path: str) -> tuple[int, bytes]:
    """Return the size of an executable in KB and, if it is a script, its first lines."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise UserError(f"Cannot find the executable {path}: {error.strerror}.", _why_missing(path)) from None
    if not stat.S_ISREG(status.st_mode):
        return 0, b""
    if not status.st_size:
        raise UserError(f"The executable {path} is empty.", "Check that it was saved.")
    # A program may be executable without being readable.
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as program:
        if (head := program.read(_HEAD_BYTES)).startswith(b"#"):
            return _kb(status), head
    return _kb(status), b""


def _why_missing(path: str) -> str:
    import shutil

    name = paths.base_name(path)
    if name.endswith(('"', "'")):
        return "Remove the quotes: they count as part of the name."
    if " #" in name:
        return OWN_LINE
    if CURLY_QUOTES.search(name):
        return "Remove the curly quotes: they count as part of the name."
    if " " in name:
        return "Put the program's arguments on a line of their own: `arguments = ...`."
    if found := shutil.which(name):
        return f"PATH is not searched. Write `executable = {found}`."
    return (
        "It is relative to the folder that you submit from. "
        "If only other hosts have it, set transfer_executable = false."
    )


def _kb(status: os.stat_result) -> int:
    return (status.st_size + KB - 1) // KB
