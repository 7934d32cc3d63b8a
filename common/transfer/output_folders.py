"""What the deliveries of one request know of the owner's folders. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from typing import Protocol

from pybatchd.common.platform.file_system import make_folder
from pybatchd.common.transfer.names import DRAFT_PREFIX


class DraftRecord(Protocol):
    """A file that says where a process keeps drafts, so that its successor can delete them."""

    path: str
    # The name of each of the process's drafts starts with this.
    prefix: str

    def note(self, folder: str) -> bool:
        """Record that drafts may lie in this folder. Return whether the file has changed."""


class OutputFolders:
    """Resolves, checks and makes each folder once, however many outputs go there."""

    def __init__(self, spool: str, record: DraftRecord | None = None) -> None:
        """`spool` takes the drafts of outputs that go to a pipe or a device."""
        self.spool = spool
        self.draft_prefix = record.prefix if record else DRAFT_PREFIX
        # This holds the record's path if that must be synced with the drafts.
        self.unsynced: set[str] = set()
        self._record = record
        self._real_paths: dict[str, str] = {}
        self._existing: set[str] = set()
        self._free_of_links: set[str] = set()

    def resolve(self, path: str) -> tuple[str, int]:
        """Return the path without links, and the type of the file there, which is 0 if there is none."""
        folder, name = os.path.split(path)
        if folder not in self._real_paths:
            self._real_paths[folder] = os.path.realpath(folder)
        path = os.path.join(self._real_paths[folder], name)
        kind = file_type(path)
        # Only a plain file's last part is surely its real name. A junction on Windows looks like a folder.
        if kind not in (0, stat.S_IFREG) or name in ("", os.curdir, os.pardir):
            path = os.path.realpath(path)
            kind = file_type(path)
        return path, kind

    def nearest_existing(self, folder: str, job_folder: str) -> str:
        """Return the folder or its nearest parent. Raise OSError if the job's own folder is gone."""
        if job_folder not in self._existing:
            os.stat(job_folder)
            self._existing.add(job_folder)
        while folder not in self._existing and not os.path.exists(folder):
            folder = os.path.dirname(folder)
        self._existing.add(folder)
        return folder

    def draft_path(self, folder: str, name: str) -> str:
        if self._record and self._record.note(folder):
            self.unsynced.add(self._record.path)
        return os.path.join(folder, self.draft_prefix + name)

    def trust(self, folder: str) -> None:
        """Spare `make` the check of a folder whose links are resolved already."""
        if folder not in self._free_of_links and os.path.isdir(folder):
            self._free_of_links.add(folder)

    def make(self, path: str, mode: int, changed: set[str]) -> None:
        """Make the folder and its parents, refusing any link. Add the folders to sync to `changed`."""
        # Each level is checked from the top down, because lstat follows a link above the last part.
        unchecked = []
        folder = path
        while folder not in self._free_of_links and folder not in ("", os.path.dirname(folder)):
            unchecked.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(unchecked):
            if not os.path.lexists(folder):
                # Another job's delivery may make the same folder at the same moment.
                with contextlib.suppress(FileExistsError):
                    make_folder(folder, mode if folder == path else 0o777)
                changed.add(os.path.dirname(folder))
            if not stat.S_ISDIR(os.lstat(folder).st_mode):
                raise NotADirectoryError(errno.ENOTDIR, f"{folder} is a link or a file, not a folder")
            self._free_of_links.add(folder)


def file_type(path: str) -> int:
    """Return the type bits of what is at the path, without following a link, or 0 if nothing is."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return 0
