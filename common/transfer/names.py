"""Works out the names that a job's files have in its sandbox and in a transfer. It does no I/O."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import unquote

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import (
    URL_SCHEMES,
    input_entries,
    is_url,
    parse_plugins,
    parse_remaps,
    split_file_list,
    split_url,
)
from pybatchd.common.transfer.errors import HoldError

STDOUT = "_condor_stdout"
STDERR = "_condor_stderr"
# The name of an output that is still arriving starts with this.
DRAFT_PREFIX = ".pybatchd-draft-"
# The entries of a spooled job's folder.
SPOOLED_INPUT = "input"
SPOOLED_OUTPUT = "output"
SPOOLED_LOG = "job.log"
MB = 2**20


class Source(NamedTuple):
    """A file or folder to send."""

    path: str
    # The name that it arrives under. This is empty if a folder's contents arrive without the folder.
    name: str
    added_mode: int = 0
    is_restored: bool = False
    is_optional: bool = False
    counts_towards_limit: bool = True
    follows_links: bool = True


def is_safe_name(name: str) -> bool:
    """Return whether the name stays inside the folder that it is joined to."""
    return "\0" not in name and not {"", ".", ".."}.intersection(name.split("/"))


def with_slashes(job: ClassAd, name: str) -> str:
    """Turn backslashes into slashes if the job was submitted on Windows, wherever it runs."""
    return name.replace("\\", "/") if "\\" in name and paths.is_windows(job.string("Iwd")) else name


def arrival_name(entry: str, keep_folders: bool) -> str:
    """Return the name under which an entry of a file list arrives.

    It is empty for `dir/`, which stands for the folder's contents, unless folders are kept.
    """
    tidy = paths.resolve("", entry)
    if keep_folders and is_safe_name(tidy) and not paths.is_windows(tidy):
        return tidy
    last = paths.base_name(tidy)
    return "" if entry.endswith(("/", "/.")) or not is_safe_name(last) else last


def input_name(entry: str) -> str:
    """Return the name in the sandbox of standard input or a URL, or "" if the URL ends in no name."""
    if not is_url(entry):
        return paths.base_name(entry)
    parts = split_url(entry)
    # In a plugin's `method://name`, what stands in the host's place is the name.
    path = parts.path if parts.path or parts.scheme in URL_SCHEMES else parts.host
    last = unquote(path, errors="surrogateescape").rpartition("/")[2]
    return last if is_safe_name(last) else ""


def file_url_path(url: str) -> str:
    """Return the path that a `file:///path` URL names, or "" for any other URL."""
    parts = split_url(url)
    if parts.scheme != "file" or parts.host.lower() not in ("", "localhost"):
        return ""
    path = unquote(parts.path, errors="surrogateescape")
    return path[1:] if paths.is_windows(path[1:]) else path


def output_remaps(job: ClassAd) -> dict[str, str]:
    """Map each remapped name in the sandbox to its target as written, or raise HoldError."""
    try:
        remaps = parse_remaps(job.string("TransferOutputRemaps"))
    except UserError as error:
        raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, 0, f"{error.problem} {error.remedy}") from None
    return {paths.resolve("", with_slashes(job, name)): target for name, target in remaps.items()}


def job_plugins(job: ClassAd) -> dict[str, str]:
    """Map each method of the job's own transfer plugins to the program's path, or raise HoldError."""
    try:
        plugins = parse_plugins(job.string("TransferPlugins"))
    except UserError as error:
        raise HoldError(HoldCode.TRANSFER_INPUT_ERROR, 0, f"{error.problem} {error.remedy}") from None
    return {method: with_slashes(job, path) for method, path in plugins.items()}


def listed_files(job: ClassAd, attribute: str, folder: str, keep_folders: bool = False) -> list[Source]:
    """Return the files that this attribute of the job lists, relative to `folder`. URLs are left out."""
    entries = input_entries(job) if attribute == "TransferInput" else split_file_list(job.string(attribute))
    if not entries:
        return []
    keep_folders = keep_folders or job.boolean("PreserveRelativePaths")
    is_input = attribute in ("TransferInput", "CommonInputFiles")
    optional = () if is_input else split_file_list(job.string("OptionalOutput"))
    # An output that a remap names by its whole path travels under that path, so that the remap finds it.
    remapped = output_remaps(job) if attribute == "TransferOutput" else {}
    sources = []
    for entry in entries:
        if not (is_input and is_url(entry)):
            path = with_slashes(job, entry)
            name = arrival_name(path, keep_folders or paths.resolve("", path) in remapped)
            sources.append(Source(paths.resolve(folder, path), name, is_optional=entry in optional))
    return sources


def transferred_stream(job: ClassAd, attribute: str) -> str:
    """Return the job's name for its In, Out or Err if that file is transferred, and otherwise ""."""
    name = with_slashes(job, job.string(attribute))
    return name if not paths.is_null_file(name) and job.boolean(f"Transfer{attribute}", True) else ""


def sends_executable(job: ClassAd) -> bool:
    return job.boolean("TransferExecutable", True)


def limit_bytes(job: ClassAd, attribute: str, default_mb: int) -> int | None:
    """Return the limit that the attribute or its default sets on a transfer, or None for no limit."""
    megabytes = job.number(attribute, default_mb)
    return int(megabytes * MB) if 0 <= megabytes < 2**40 else None
