"""Decides which of the owner's files a job reads, and where each of its outputs goes after remaps."""

from __future__ import annotations

import errno
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.files import is_remote_url, is_url, url_method
from pybatchd.common.platform.file_system import why_unstorable
from pybatchd.common.transfer import names
from pybatchd.common.transfer.collisions import (
    find_same_file,
    input_files,
    log_and_executable,
    refuse_overwrite,
)
from pybatchd.common.transfer.names import STDERR, STDOUT, Source

STREAM_KEYWORDS = {STDOUT: "output", STDERR: "error"}
_STREAM_ATTRIBUTES = {STDOUT: "Out", STDERR: "Err"}
# These read escapes in a URL. Other methods take the rest of the URL as the name of an object.
_ESCAPING_METHODS = ("http", "https", "dav", "davs", "ftp", "file")


def input_sources(job: ClassAd) -> list[Source]:
    """List the inputs that the submit host sends, which are all but the URLs."""
    folder = job.string("Iwd")
    listed = names.listed_files(job, "TransferInput", folder)
    sources = [source for source in listed if not paths.is_null_file(source.path)]
    if (stdin := names.transferred_stream(job, "In")) and not is_url(stdin):
        sources.append(Source(paths.resolve(folder, stdin), paths.base_name(stdin)))
    programs = [job.string("Cmd")] if names.sends_executable(job) else []
    for program in (*programs, *names.job_plugins(job).values()):
        sources.append(Source(paths.resolve(folder, program), paths.base_name(program), added_mode=0o755))
    return list({(each.path, each.name): each for each in sources}.values())


def below_url(url: str, name: str) -> str:
    """Return the URL of a file in the folder that `url` names. A query stays at the end."""
    folder, mark, query = url.partition("?")
    if url_method(url) in _ESCAPING_METHODS:
        name = quote(name, errors="surrogateescape")
    return f"{folder.removesuffix('/')}/{name}{mark}{query}"


class Destination(NamedTuple):
    """Where an output goes, split by who chose that part of the path."""

    # The path that the user wrote in the submit file. Links in it are followed.
    named: str
    # The parts below it that the job chose. Links in them are refused.
    chosen: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return paths.resolve(self.named, "/".join(self.chosen))


class OutputRoutes:
    """Maps the names that a run sends to the owner's paths, and refuses names that are not outputs."""

    added_mode = 0

    def __init__(self, job: ClassAd) -> None:
        self.folder = self._iwd = job.string("Iwd")
        self._job = job
        self._program = paths.base_name(job.string("Cmd")) if names.sends_executable(job) else ""
        self._standard = {
            name: names.transferred_stream(job, key) for name, key in _STREAM_ATTRIBUTES.items()
        }
        listed = names.listed_files(job, "TransferOutput", self.folder)
        self._listed = {source.name for source in listed} if "TransferOutput" in job else None
        self._output_url = url if is_url(url := job.string("OutputDestination")) else ""
        self._remaps = names.output_remaps(job)
        # No list entry or remap has more parts than this, so deeper prefixes of a name need no look-up.
        self._deepest_rule = max(
            (name.count("/") + 1 for name in (*self._remaps, *(self._listed or ()))), default=0
        )

    def is_standard(self, name: str) -> bool:
        return bool(self._standard.get(name))

    def remapped_name(self, name: str) -> str:
        """Return the name by which a remap refers to this very output, or "" if none does."""
        written = paths.resolve("", self._standard[name]) if self.is_standard(name) else name
        return written if written in self._remaps else ""

    def destination(self, name: str, is_folder: bool = False) -> Destination | None:
        """Return where the output goes on the submit host, or None if it is dropped or goes to a URL.

        Raise OSError if it is not an output.
        """
        target, chosen = self._target(name, is_folder)
        if is_remote_url(target):
            return None
        if is_url(target) and not (target := names.file_url_path(target)):
            raise OSError(errno.EPROTONOSUPPORT, "A file URL has the form file:///path")
        return None if paths.is_null_file(target) else Destination(paths.resolve(self._iwd, target), chosen)

    def url_of(self, name: str) -> str:
        """Return the URL that the execute host sends this file to, or "" if it goes to the shadow."""
        try:
            target, chosen = self._target(name, is_folder=False)
        except OSError:
            return ""
        if not is_remote_url(target):
            return ""
        return below_url(target, "/".join(chosen)) if chosen else target

    def _target(self, name: str, is_folder: bool) -> tuple[str, tuple[str, ...]]:
        """Return the path or URL that the submit file gives the output, and the parts below it."""
        if standard := self._standard.get(name):
            return self._remapped_file(paths.resolve("", standard), standard), ()
        parts = tuple(name.split("/"))
        depths = range(min(len(parts), self._deepest_rule), -1, -1)
        prefixes = {"/".join(parts[:depth]): parts[depth:] for depth in depths}
        remapped = next((prefix for prefix in prefixes if prefix in self._remaps), None)
        if self._listed is None:
            is_plain = len(parts) == 1 and not is_folder
            listed = "" if (is_plain or remapped) and name != self._program else None
        else:
            listed = next((prefix for prefix in prefixes if prefix in self._listed), None)
        if listed is None or not names.is_safe_name(name):
            raise PermissionError(errno.EPERM, "It is not among the job's outputs")
        if remapped != name and (problem := why_unstorable(name)):
            raise OSError(errno.EINVAL, problem)
        if remapped == name and not is_folder:
            return self._in_output_folder(self._remapped_file(name, name)), ()
        if remapped:
            return self._in_output_folder(self._remaps[remapped]), prefixes[remapped]
        if self._output_url:
            return (below_url(self._output_url, listed) if listed else self._output_url), prefixes[listed]
        return paths.resolve(self._iwd, listed), prefixes[listed]

    def stream_paths(self) -> dict[str, str]:
        """Map the sandbox's names for standard output and error to the owner's files that they go to."""
        found: dict[str, str] = {}
        for name in filter(self.is_standard, STREAM_KEYWORDS):
            try:
                destination = OutputRoutes.destination(self, name)
            except OSError:
                # The delivery reports a target that cannot be used.
                continue
            if destination and destination.named not in found.values():
                found[name] = destination.named
        return found

    def is_streamed(self, name: str) -> bool:
        return self._job.boolean(f"Stream{_STREAM_ATTRIBUTES[name]}")

    def protected_from_stream(self, name: str) -> dict[str, str]:
        """Map the files that standard output or error must not replace to their roles.

        Standard output may update an input, unless it is streamed and would truncate the input too early.
        """
        may_update_inputs = name == STDOUT and not self.is_streamed(name)
        return ({} if may_update_inputs else input_files(self._job)) | log_and_executable(self._job)

    def check_streams(self) -> None:
        """Raise HoldError if standard output or error would destroy one of the job's files. It blocks."""
        for name, path in self.stream_paths().items():
            refuse_overwrite(STREAM_KEYWORDS[name], path, self.protected_from_stream(name))

    def protected_from(self, name: str) -> dict[str, str]:
        """Map the files that this output must not replace to the words that messages use for them."""
        if self.is_standard(name):
            return self.protected_from_stream(name)
        return {
            path: role
            for path, role in self._protected.items()
            if role != "executable" or name != self._program
        }

    @cached_property
    def _protected(self) -> dict[str, str]:
        streams = self.stream_paths().items()
        streamed = {
            path: f"standard {STREAM_KEYWORDS[name]}" for name, path in streams if self.is_streamed(name)
        }
        return streamed | log_and_executable(self._job)

    def stdout_updates_input(self) -> bool:
        """Return whether standard output goes to one of the job's inputs. It blocks."""
        path = self.stream_paths().get(STDOUT)
        return path is not None and find_same_file(path, input_files(self._job)) is not None

    def _remapped_file(self, name: str, default: str) -> str:
        target = self._remaps.get(name)
        if target is None:
            return default
        if is_url(target):
            is_folder = target.partition("?")[0].endswith("/")
            return below_url(target, paths.base_name(name)) if is_folder else target
        is_folder = names.with_slashes(self._job, target).endswith(("/", "/.")) or target == "."
        return f"{target}/{paths.base_name(name)}" if is_folder else target

    def _in_output_folder(self, target: str) -> str:
        """Place a remap's relative target below the job's `output_destination`, if it has one."""
        if not self._output_url or is_url(target) or paths.is_absolute(target) or paths.is_null_file(target):
            return target
        return below_url(self._output_url, paths.resolve("", names.with_slashes(self._job, target)))
