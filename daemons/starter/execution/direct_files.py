"""Checks the files that a job writes directly, without a transfer. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable

from pybatchd.common.base import paths
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.transfer import names
from pybatchd.common.transfer.collisions import input_files, log_and_executable, refuse_overwrite
from pybatchd.common.transfer.errors import HoldError
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan
from pybatchd.daemons.starter.run_spec import RunSpec

_FILE_ATTRIBUTES = ("Iwd", "Cmd", "In", "UserLog", "TransferInput")


class DirectFiles:
    """Guards a job's untransferred files: its streams destroy nothing, and its listed outputs get written."""

    def __init__(self, start: RunSpec, plan: LaunchPlan, local: Callable[[str], str]) -> None:
        """Note the job's files. `local` turns a path of the submit host into this host's path."""
        self._job = start.job
        self._cache = start.cache
        self._folder = plan.folder
        self._local = local
        self._streams = {}
        for keyword, path in (("error", plan.stderr), ("output", plan.stdout)):
            if path and not (start.transfer and paths.base_name(path) in (names.STDOUT, names.STDERR)):
                self._streams[path] = keyword
        # Local and scheduler jobs, which have no claim, never transfer files, so their lists are ignored.
        self.has_outputs = bool(start.claim and not start.transfer and self._job.string("TransferOutput"))
        self._old_outputs: dict[str, tuple[int, ...]] | None = None

    def prepare(self) -> None:
        """Make the folders of standard output and error. Raise HoldError if either would destroy a file."""
        if self._streams:
            protected, do_all_exist = self._protected_files()
            for path, keyword in self._streams.items():
                self._make_folder(os.path.dirname(path))
                # A new file cannot be one of the files that exist already.
                if not do_all_exist or os.path.exists(path):
                    refuse_overwrite(keyword, path, protected)
        if self.has_outputs and self._old_outputs is None:
            self._old_outputs = self._find_old_outputs()

    def check_outputs(self) -> None:
        """Raise HoldError if a job that reports success has not written an output that it lists."""
        for path in self._required_outputs():
            try:
                version = _version(os.stat(path))
            except (OSError, ValueError):
                raise _unwritten(f"did not make its output {path}", errno.ENOENT) from None
            if self._old_outputs and self._old_outputs.get(path) == version:
                raise _unwritten(f"did not replace its old output {path}, which is kept", 0)

    def _protected_files(self) -> tuple[dict[str, str], bool]:
        """Return the files that the streams must not overwrite, with their roles, and whether all exist."""
        key = (DirectFiles, *map(self._job.string, _FILE_ATTRIBUTES))
        known: tuple[dict[str, str], bool] | None = self._cache.get(key)
        if known is None:
            files = input_files(self._job) | log_and_executable(self._job)
            protected = {self._local(path): role for path, role in files.items()}
            known = protected, all(map(os.path.exists, protected))
            # A log that is missing now is most often written a moment later.
            if known[1]:
                self._cache[key] = known
        return known

    def _make_folder(self, folder: str) -> None:
        # A deleted initial folder is not brought back. Opening the file reports that, and any other failure.
        if folder != self._folder and not os.path.isdir(folder) and os.path.isdir(self._folder):
            with contextlib.suppress(OSError, ValueError):
                os.makedirs(folder, exist_ok=True)

    def _required_outputs(self) -> list[str]:
        listed = names.listed_files(self._job, "TransferOutput", self._folder)
        return [source.path for source in listed if not source.is_optional]

    def _find_old_outputs(self) -> dict[str, tuple[int, ...]]:
        """Return the versions of the outputs that exist already, less inputs and earlier runs' outputs."""
        inputs = tuple(self._local(path) + os.sep for path in input_files(self._job))
        is_rerun = self._job.integer("NumJobStarts") > 0
        first_start = self._job.integer("JobStartDate")
        old = {}
        for path in self._required_outputs():
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(path)
                is_own = is_rerun and status.st_mtime >= first_start
                if stat.S_ISREG(status.st_mode) and not is_own and not (path + os.sep).startswith(inputs):
                    old[path] = _version(status)
        return old


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _unwritten(what: str, subcode: int) -> HoldError:
    reason = f"The job {what}. Check that the job writes it, or list it in optional_output_files."
    return HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, subcode, reason)
