"""`pymaster doctor` on the pool's folder: permissions, disk space and backups."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from pybatchd.commands.master.doctor.results import Grade, Result
from pybatchd.common.platform import host
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.control.health import LEAST_FREE_BYTES, backup_problem
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import SecurityPaths

_MIB = 2**20
_LITTLE_FREE = 1024 * _MIB
_SUBJECT = "permissions"


def check_permissions(home: Home) -> list[Result]:
    if not os.path.isdir(home.path):
        return [Result(Grade.SKIPPED, _SUBJECT, "the pool's folder is not made until the pool first starts")]
    results = [*_unwritable(home), *_exposed(home), *_unexecutable(home)]
    return results or [
        Result(Grade.OK, _SUBJECT, "the pool's folders are usable, and its secrets are private")
    ]


def check_disks(home: Home) -> Iterator[Result]:
    disks: dict[int, Path] = {}
    for folder in (home.path, *_working_folders(home)):
        existing = next(part for part in (folder, *folder.parents) if os.path.exists(part))
        disks.setdefault(existing.stat().st_dev, existing)
    for folder in disks.values():
        free = shutil.disk_usage(folder).free
        finding = f"{free // _MIB:,} MiB are free under {folder}"
        if free >= _LITTLE_FREE:
            yield Result(Grade.OK, "disk space", finding)
        else:
            remedy = "Free some space. On a full disk, submits are refused and jobs cannot start."
            yield Result(
                Grade.FAILED if free < LEAST_FREE_BYTES else Grade.WARNING, "disk space", finding, remedy
            )


def check_backups(home: Home) -> Iterator[Result]:
    if problem := backup_problem(home):
        yield Result(Grade.FAILED, "backups", f"the latest one failed: {problem}", "Check BACKUP_DIR.")


def _working_folders(home: Home) -> tuple[Path, ...]:
    return home.state_folder, home.spool_folder, home.execute_folder, home.log_folder, home.run_folder


def _unwritable(home: Home) -> Iterator[Result]:
    """Report a personal pool's folders that we cannot write to. A system pool's master sees to its own."""
    for folder in () if home.is_system else filter(os.path.lexists, _working_folders(home)):
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            finding = f"{account_name()} cannot make a file in {folder}: {error.strerror}"
            yield Result(
                Grade.FAILED, _SUBJECT, finding, "Make it a folder that the pool's owner can write to."
            )


def _exposed(home: Home) -> Iterator[Result]:
    if host.opsys() == "WINDOWS":
        return
    security_paths = SecurityPaths(home)
    rules = [
        (security_paths.key, stat.S_IROTH | stat.S_IRGRP, "read", "chmod 600"),
        (security_paths.authority_key, stat.S_IROTH | stat.S_IRGRP, "read", "chmod 600"),
        *((path, stat.S_IWOTH, "change", "chmod o-w") for path in (home.path, home.config_folder)),
    ]
    if not home.is_system:
        # Whoever can write a file there is authenticated as the owner.
        rules += [
            (path, stat.S_IWOTH, "change", "chmod o-w") for path in (home.run_folder, home.proof_folder)
        ]
    for path, bits, verb, command in rules:
        if os.path.exists(path) and path.stat().st_mode & bits:
            yield Result(
                Grade.FAILED, _SUBJECT, f"other accounts may {verb} {path}", f"Run `{command} {path}`."
            )


def _unexecutable(home: Home) -> Iterator[Result]:
    folder = Path(os.path.realpath(home.execute_folder))
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    # Of two mounts at one place, the later is on top.
    top = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    if top and "noexec" in top.opts.split(","):
        finding = f"{top.mountpoint} is mounted noexec, so no transferred program can run in {folder}"
        yield Result(Grade.FAILED, _SUBJECT, finding, "Mount it with exec, or move the pool's folder.")
