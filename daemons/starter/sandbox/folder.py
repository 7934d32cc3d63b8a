"""Fills a job's sandbox folder, and finds what the job made in it. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import stat
import threading
import time
from collections.abc import Collection, Iterator

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import set_mode, why_unstorable
from pybatchd.common.platform.user_files import close_program, remove_tree, write_all
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.errors import hold_for
from pybatchd.common.transfer.folder_walk import entries_below
from pybatchd.common.transfer.names import Source, is_safe_name
from pybatchd.daemons.starter.sandbox.cached_file import CachedFile

# File times are coarse. Inputs are dated back so that even an immediate change to one is noticed.
_BACKDATE_S = 2
_MIN_FREE_BYTES = 2**18
# Python makes this folder beside any module that it imports, and nobody wants it back.
_BYTECODE_CACHE = "__pycache__"
_REMOVAL_RETRIES, _FIRST_RETRY_S = 17, 1.0


class Sandbox:
    """The private folder of a job that transfers files. It remembers which files are inputs."""

    def __init__(self, path: str, ads: dict[str, str], never_output: set[str]) -> None:
        self.path = path
        self._ads = ads
        self._never_output = never_output | ads.keys()
        self._inputs: dict[str, tuple[int, int]] = {}
        self._restored: set[str] = set()
        self._input_folders: set[str] = set()
        # The inputs that are hard links to cached files, by path.
        self.links: dict[str, CachedFile] = {}
        self.is_spare = False
        # Looking for new files also finds out whether there is any folder.
        self.may_have_folders = True
        self._is_ready = False
        # The ad files that are in the folder: the text of each, and its status when it was made.
        self._ad_files: dict[str, tuple[str, os.stat_result]] = {}

    def take_over(self, spare: Sandbox) -> None:
        """Use the folder and the ad files that an earlier job at this path has left, instead of new ones."""
        self._ad_files = spare._ad_files

    def fill(self, pieces: list[Piece]) -> None:
        """Write pieces of inputs. Raise HoldError if one fails, and OSError if the folder cannot be made."""
        if not self._is_ready:
            self._create()
        for piece in pieces:
            try:
                self._write(piece)
            except (OSError, ValueError) as error:
                action = f"Transfer input files failure: cannot write {piece.name} in {self.path}"
                remedy = "Check the free space there, and that no two inputs have the same name."
                raise hold_for(HoldCode.TRANSFER_INPUT_ERROR, action, error, remedy) from None

    def fill_from(self, file: CachedFile, offer: Piece, may_link: bool) -> bool:
        """Take an offered input from the cache. Return False if it has to be fetched after all."""
        try:
            path = self._make_room_for(offer)
            # A name that is taken is fetched, and `fill` then decides whether the two may be one file.
            if os.path.lexists(path):
                return False
            file.place(path, offer.mode, may_link)
            if path in file.links:
                self.note_link(offer.name, file)
            else:
                set_mode(path, offer.mode & 0o777)
                self._inputs[offer.name] = _version(_backdate(path))
        except (OSError, ValueError):
            return False
        return True

    def note_link(self, name: str, file: CachedFile) -> None:
        self.links[path := os.path.join(self.path, name)] = file
        with contextlib.suppress(OSError):
            self._inputs[name] = _version(os.stat(path))

    def note_fetched(self, name: str) -> int:
        """Count what a plugin has fetched as input, and return its size. Raise OSError if it is missing."""
        path, size = os.path.join(self.path, name), 0
        files = [path]
        if os.path.isdir(path):
            self._input_folders.add(name)
            files = [entry.path for entry in entries_below(path) if entry.is_file(follow_symlinks=False)]
        for file in files:
            # A plugin may make a link to a file that is not the job's, whose times must stay.
            is_own = not os.path.islink(file) and os.stat(file).st_nlink <= 1
            status = _backdate(file) if is_own else os.stat(file)
            self._inputs[file[len(self.path) + 1 :].replace(os.sep, "/")] = _version(status)
            size += status.st_size
        return size

    def has_restored(self, name: str) -> bool:
        """Return whether this top-level name came from the job's checkpoint."""
        return name in self._restored

    def new_and_changed_files(self) -> Iterator[Source]:
        """Yield the files that the job made or changed. As in HTCondor, only the top level counts."""
        try:
            with os.scandir(self.path) as entries:
                found = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except OSError:
            # Sending the folder itself fails in the same way, and says why.
            yield Source(self.path, "")
            return
        self.may_have_folders = any(found.values())
        for name in sorted(found.keys() - self._never_output):
            path = os.path.join(self.path, name)
            try:
                status = os.stat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and _version(status) != self._inputs.get(name):
                yield Source(path, name)

    def has(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self.path, name))

    def folders_left_behind(self, sent: Collection[str]) -> list[str]:
        """Name the top-level folders that the job made or wrote in, apart from the paths in `sent`."""
        try:
            with os.scandir(self.path) as entries:
                folders = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except OSError:
            return []
        expected = self._input_folders | {name.partition("/")[0] for name in sent}
        return [
            name
            for name in folders
            if name not in sent
            and name != _BYTECODE_CACHE
            and (name not in expected or self._has_unsent_file(name, sent))
        ]

    def _has_unsent_file(self, folder: str, sent: Collection[str]) -> bool:
        sent_prefixes = tuple(f"{name}/" for name in sent)
        for entry in entries_below(os.path.join(self.path, folder)):
            name = entry.path[len(self.path) + 1 :].replace(os.sep, "/")
            with contextlib.suppress(OSError):
                is_new = entry.is_file() and _version(entry.stat()) != self._inputs.get(name)
                if is_new and not f"{name}/".startswith(sent_prefixes) and f"/{_BYTECODE_CACHE}/" not in name:
                    return True
        return False

    def read(self, name: str, offset: int, size: int) -> bytes:
        path = os.path.join(self.path, name)
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) > offset:
                with open(path, "rb", buffering=0) as file:
                    file.seek(offset)
                    return file.read(size)
        return b""

    def is_on_full_disk(self) -> bool:
        try:
            return shutil.disk_usage(self.path).free < _MIN_FREE_BYTES
        except OSError:
            return False

    def disk_kib(self) -> int:
        total = 0
        for entry in entries_below(self.path):
            with contextlib.suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    total += entry.stat(follow_symlinks=False).st_size
        return -(-total // 1024)

    def remove(self) -> int:
        """Remove the sandbox, and return how many KiB it held."""
        used_kib = self.disk_kib()
        for path, file in self.links.items():
            file.unlink(path)
        remove_when_free(self.path)
        return used_kib

    def empty(self) -> int:
        """Delete all but the ad files and set `is_spare`, or else remove the sandbox. Return the KiB it held.

        Making and removing a folder and two files would be much of a short job's cost.
        """
        try:
            with os.scandir(self.path) as entries:
                found = {entry.name: entry.stat(follow_symlinks=False) for entry in entries}
            if self._is_reusable(found):
                for name in found.keys() - self._ad_files.keys():
                    os.unlink(f"{self.path}{os.sep}{name}")
                for name, (_, made) in self._ad_files.items():
                    if _version(found[name]) != _version(made):
                        self._ad_files[name] = "", made
                self.is_spare = True
                return -(-sum(status.st_size for status in found.values()) // 1024)
        except OSError:
            pass
        return self.remove()

    def _is_reusable(self, found: dict[str, os.stat_result]) -> bool:
        return (
            os.lstat(self.path).st_mode == stat.S_IFDIR | 0o700
            and not any(stat.S_ISDIR(status.st_mode) for status in found.values())
            and all(
                name in found and (found[name].st_mode, found[name].st_nlink) == (made.st_mode, 1)
                for name, (_, made) in self._ad_files.items()
            )
        )

    def _write_ad(self, name: str, text: str) -> None:
        old_text, made = self._ad_files.get(name, ("", None))
        if made and text and text == old_text:
            return
        path, data = f"{self.path}{os.sep}{name}", text.encode("utf-8", "surrogateescape")
        # O_TRUNC is left out, because ext4 would then flush the file to disk when it is closed.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            write_all(descriptor, data)
            if made:
                os.ftruncate(descriptor, len(data))
        finally:
            os.close(descriptor)
        self._ad_files[name] = text, made or _backdate(path)

    def _create(self) -> None:
        try:
            if not self._ad_files:
                os.mkdir(self.path, 0o700)
            self._is_ready = True
            for name, text in self._ads.items():
                self._write_ad(name, text)
        except OSError as error:
            hold = hold_for(HoldCode.TRANSFER_INPUT_ERROR, f"Cannot make {self.path}", error, "")
            raise (hold if hold.is_full_disk else error) from None

    def _make_room_for(self, piece: Piece) -> str:
        """Check the name, make the folders that it needs, and return its path."""
        if not is_safe_name(piece.name):
            raise ValueError("the name leads out of the sandbox")
        if problem := why_unstorable(piece.name):
            raise ValueError(problem)
        if not piece.continues:
            self._make_folders(piece.name.split("/")[: None if piece.is_folder else -1])
        return os.path.join(self.path, piece.name)

    def _write(self, piece: Piece) -> None:
        path = self._make_room_for(piece)
        if piece.is_folder:
            os.chmod(path, piece.mode & 0o777 | 0o700)
            return
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            descriptor = self._open_again(piece, path)
        try:
            write_all(descriptor, piece.data)
        finally:
            if piece.mode & 0o111:
                close_program(descriptor, path)
            else:
                os.close(descriptor)
        set_mode(path, piece.mode & 0o777)
        status = _backdate(path)
        if piece.is_restored:
            self._inputs.pop(piece.name, None)
            self._restored.add(piece.name.partition("/")[0])
        else:
            self._inputs[piece.name] = _version(status)

    def _open_again(self, piece: Piece, path: str) -> int:
        is_known = piece.name in self._inputs or piece.name in self._ads
        if not (is_known or piece.is_restored or piece.name.partition("/")[0] in self._restored):
            # Windows, for one, takes names that differ only in case for the same name.
            raise ValueError("this system cannot tell its name from another input's")
        # The file may be read-only, from an earlier piece or try, or as an input that a checkpoint replaces.
        os.chmod(path, 0o700)
        return os.open(path, os.O_WRONLY | (os.O_APPEND if piece.continues else os.O_TRUNC))

    def _make_folders(self, parts: list[str]) -> None:
        """Make missing folders, but never the sandbox, which an abandoned transfer must not recreate."""
        existing = len(parts)
        while existing and not os.path.isdir(os.path.join(self.path, *parts[:existing])):
            existing -= 1
        for depth in range(existing + 1, len(parts) + 1):
            os.mkdir(os.path.join(self.path, *parts[:depth]))
        self._input_folders.update(parts[:1])


def remove_when_free(path: str, retries: int = 0) -> None:
    """Remove a folder, retrying for hours, since a viewer or virus scanner may hold a file open."""
    remove_tree(path)
    if retries < _REMOVAL_RETRIES and os.path.lexists(path):
        pause_s = backoff_s(retries, _FIRST_RETRY_S, math.inf)
        retry = threading.Timer(pause_s, remove_when_free, (path, retries + 1))
        retry.daemon = True
        retry.start()


def _backdate(path: str) -> os.stat_result:
    os.utime(path, (time.time() - _BACKDATE_S,) * 2)
    return os.stat(path)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
