"""Finds files of one job that would overwrite each other. It looks at the disk, so it may block."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import is_url
from pybatchd.common.transfer import names
from pybatchd.common.transfer.errors import HoldError

_MISSING = (-1, -1)


def find_same_file(path: str, others: Iterable[str]) -> str | None:
    """Return the first of `others` that is the file at `path`, through whatever links and spellings.

    The file need not exist yet. Folders, pipes and devices never match, as writing cannot truncate them.
    """
    identity = _identity(path)
    if identity is None:
        return None
    # Some file systems give every file the inode number 0, so there the names must decide.
    is_unique = identity[1] > 0
    for other in others:
        if _identity(other) == identity and (is_unique or _have_one_name(other, path)):
            return other
    return None


def _have_one_name(one: str, other: str) -> bool:
    # Resolving every folder is costly, and only a link in the last place can change a path's last part.
    ends_differ = os.path.normcase(os.path.basename(one)) != os.path.normcase(os.path.basename(other))
    if ends_differ and not (os.path.islink(one) or os.path.islink(other)):
        return False
    return real_name(one) == real_name(other)


def real_name(path: str) -> str:
    """Return the path with its links resolved and, where case does not matter, its case folded."""
    return os.path.normcase(os.path.realpath(path))


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return _MISSING
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def have_same_contents(one: str, other: str) -> bool:
    # Collisions are rare, so commands should not pay for this import when they start.
    import filecmp

    try:
        # The module's cache could answer for an earlier file with the same name, size and time.
        filecmp.clear_cache()
        return os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False)
    except (OSError, ValueError):
        return False


def log_and_executable(job: ClassAd) -> dict[str, str]:
    """Map the paths of these two files to the words that messages use for them."""
    folder = job.string("Iwd")
    files = {"log": job.string("UserLog"), "executable": job.string("Cmd")}
    named = {role: name for role, name in files.items() if name and not paths.is_null_file(name)}
    return {paths.resolve(folder, name): role for role, name in named.items()}


def input_files(job: ClassAd) -> dict[str, str]:
    """Map the paths of standard input and the listed inputs to the words that messages use for them."""
    folder = job.string("Iwd")
    files = {source.path: "input file" for source in names.listed_files(job, "TransferInput", folder)}
    stdin = names.with_slashes(job, job.string("In"))
    if stdin and not paths.is_null_file(stdin) and not is_url(stdin):
        files[paths.resolve(folder, stdin)] = "standard input"
    return files


def describe_overwrite(keyword: str, path: str, protected: Mapping[str, str]) -> str:
    """Say which protected file the job's `output` or `error` at `path` would overwrite, or return ""."""
    if victim := find_same_file(path, protected):
        return f"Standard {keyword} would overwrite the job's {protected[victim]}, {victim}."
    return ""


def refuse_overwrite(keyword: str, path: str, protected: Mapping[str, str]) -> None:
    if problem := describe_overwrite(keyword, path, protected):
        raise HoldError(HoldCode.UNABLE_TO_OPEN_OUTPUT, 0, f"{problem} Give `{keyword}` another name.")
