"""Which of the owner's files a job reads, and where each of its outputs goes. Nothing here does I/O."""

from __future__ import annotations

import errno
from typing import NamedTuple

from pybatchd.common import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import is_url, parse_remaps
from pybatchd.common.platform.file_system import why_unstorable
from pybatchd.common.transfer import names
from pybatchd.common.transfer.holds import HoldError
from pybatchd.common.transfer.names import SPOOLED_OUTPUT, STDERR, STDOUT, Source


def input_sources(job: ClassAd) -> list[Source]:
    """But for URLs. Of two with the same name, the later wins."""
    folder = job.string("Iwd")
    listed = names.listed_files(job, "TransferInput", folder)
    sources = [source for source in listed if not paths.is_null_file(source.path)]
    if (stdin := names.transferred_stream(job, "In")) and not is_url(stdin):
        sources.append(Source(paths.resolve(folder, stdin), paths.base_name(stdin)))
    if names.sends_executable(job):
        program = job.string("Cmd")
        sources.append(Source(paths.resolve(folder, program), paths.base_name(program), added_mode=0o755))
    return list({(each.path, each.name): each for each in sources}.values())


class Destination(NamedTuple):
    # What the user wrote, so its links are followed.
    named: str
    # What the job added below that, where no link is.
    chosen: tuple[str, ...] = ()


class OutputRoutes:
    added_mode = 0

    def __init__(self, job: ClassAd) -> None:
        self.folder = self._iwd = job.string("Iwd")
        self._program = paths.base_name(job.string("Cmd")) if names.sends_executable(job) else ""
        self._log = job.string("UserLog")
        self._standard = {
            STDOUT: names.transferred_stream(job, "Out"),
            STDERR: names.transferred_stream(job, "Err"),
        }
        listed = names.listed_files(job, "TransferOutput", self.folder)
        self._listed = {source.name for source in listed} if "TransferOutput" in job else None
        try:
            remaps = parse_remaps(job.string("TransferOutputRemaps"))
        except UserError as error:
            raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, 0, f"{error.problem} {error.remedy}") from None
        self._remaps = {
            paths.resolve("", names.with_slashes(job, name)): target for name, target in remaps.items()
        }

    def is_standard(self, name: str) -> bool:
        return bool(self._standard.get(name))

    def destination(self, name: str, is_folder: bool = False) -> Destination | None:
        """None for what is dropped. Raises OSError for a name that is no output of this job."""
        if standard := self._standard.get(name):
            return self._named(self._remaps.get(standard, standard), ())
        parts = tuple(name.split("/"))
        prefixes = ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]
        if self._listed is None:
            listed = "" if len(parts) == 1 and not is_folder and name != self._program else None
        else:
            listed = next((prefix for prefix in prefixes if prefix in self._listed), None)
        if listed is None or not names.is_safe_name(name):
            raise PermissionError(errno.EPERM, "It is not among the job's outputs")
        if name not in self._remaps and (problem := why_unstorable(name)):
            raise OSError(errno.EINVAL, problem)
        for depth, prefix in enumerate(prefixes):
            if prefix in self._remaps:
                return self._named(self._remaps[prefix], parts[len(parts) - depth :])
        if listed != name and paths.resolve(self._iwd, name) == self._log:
            return None
        return Destination(paths.resolve(self._iwd, listed), parts[listed.count("/") + bool(listed) :])

    def _named(self, target: str, chosen: tuple[str, ...]) -> Destination | None:
        if is_url(target):
            raise OSError(errno.EPROTONOSUPPORT, "An output cannot go to a URL")
        return None if paths.is_null_file(target) else Destination(paths.resolve(self._iwd, target), chosen)


class SpoolRoutes(OutputRoutes):
    """The same outputs, kept in the job's spool under the names that they were sent by."""

    # The shadow must be able to read them back.
    added_mode = 0o400

    def __init__(self, job: ClassAd, spool: str) -> None:
        super().__init__(job)
        self.folder = spool

    def destination(self, name: str, is_folder: bool = False) -> Destination | None:
        if super().destination(name, is_folder) is None:
            return None
        return Destination(self.folder, (SPOOLED_OUTPUT, *name.split("/")))
