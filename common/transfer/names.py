"""What a job's files are called in its sandbox and on their way. Nothing here does I/O."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.files import split_file_list

STDOUT = "_condor_stdout"
STDERR = "_condor_stderr"
# Of an output that is still arriving.
DRAFT_PREFIX = ".pybatchd-draft-"
MB = 2**20


class Source(NamedTuple):
    """A file or folder to send."""

    path: str
    # What it arrives as. Empty for a folder whose contents arrive without it.
    name: str
    added_mode: int = 0
    is_restored: bool = False
    is_optional: bool = False
    counts_towards_limit: bool = True


def is_safe_name(name: str) -> bool:
    """Whether it stays below the folder that it is joined to."""
    return "\0" not in name and not {"", ".", ".."}.intersection(name.split("/"))


def arrival_name(entry: str, keep_folders: bool) -> str:
    """Of an entry in a list of files. `dir/` stands for the folder's contents, unless folders are kept."""
    tidy = paths.resolve("", entry)
    if keep_folders and is_safe_name(tidy):
        return tidy
    last = paths.base_name(tidy)
    return "" if entry.endswith(("/", "/.")) or not is_safe_name(last) else last


def listed_files(job: ClassAd, attribute: str, folder: str, keep_folders: bool = False) -> list[Source]:
    keep_folders = keep_folders or job.boolean("PreserveRelativePaths")
    return [
        Source(paths.resolve(folder, entry), arrival_name(entry, keep_folders))
        for entry in split_file_list(job.string(attribute))
    ]


def transferred_stream(job: ClassAd, attribute: str) -> str:
    """The name that the job gives its In, Out or Err, if that file travels. Otherwise empty."""
    name = job.string(attribute)
    return name if not paths.is_null_file(name) and job.boolean(f"Transfer{attribute}", True) else ""


def sends_executable(job: ClassAd) -> bool:
    return job.boolean("TransferExecutable", True)


def limit_bytes(job: ClassAd, attribute: str, default_mb: int) -> int | None:
    megabytes = job.number(attribute, default_mb)
    return int(megabytes * MB) if 0 <= megabytes < 2**40 else None
