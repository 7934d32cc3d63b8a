"""Making this machine the successor of the host that wrote a backup.

That host went on after the backup, and may still be running. So the restored pool keeps its name and keys,
but uses none of its cluster ids, run names or tokens, and has a later epoch.
"""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import shutil
import sqlite3
import time
from pathlib import Path

import psutil

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.config import load_config
from pybatchd.common.platform.private_files import replace_durably
from pybatchd.common.pool.control.processes import live_daemons, prepare_home
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.restoration import Restoration, restoration_file
from pybatchd.common.pool.security.central_record import CentralRecord, read_central, save_central
from pybatchd.common.pool.security.membership import SecurityPaths, membership_file, read_membership
from pybatchd.common.pool.security.storage import create_security_folder, save_membership, save_secret
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts import pool_control
from pybatchd.hosts.backup_files import Backup, unpack
from pybatchd.hosts.backups import stored_entries
from pybatchd.hosts.joining import ROLE_FILE
from pybatchd.terminal.cli import warn

# It is read last, so that it wins over the old host's files.
_CONFIG_FILE = "zz-restored.conf"
# The ids that are left to the old host. The share for each second also parts two restores of one backup.
_SKIPPED_IDS = 1_000_000
_SKIPPED_IDS_PER_S = 100
_MOST_SKIPPED_AT_THAT_RATE = 50_000_000


def make_room(home: Home, *, may_displace: bool) -> Path | None:
    """Stop the pool that is here and clear its files away. Return where they went, if it has been used."""
    prepare_home(home)
    is_used = _is_used(home)
    if is_used and not may_displace:
        remedy = "With --force, it is stopped and its files are set aside. Nothing was changed."
        raise UserError(f"the pool in {home.path} has had jobs or other hosts.", remedy)
    if live_daemons(home):
        pool_control.stop_pool(home, StopMode.GRACEFUL)
    pool_control.take_turn(home)
    aside = home.run_folder / f"before-restore-{time.time_ns()}"
    aside.mkdir(mode=0o700)
    # This machine may have been one of the pool's other hosts, and must not keep that role.
    for path in (*_pools_own(home), *home.config_folder.glob(ROLE_FILE)):
        shutil.move(path, aside / path.name)
    prepare_home(home)
    return aside if is_used else None


def restore(home: Home, backup: Backup) -> int:
    """Fill the emptied folder. Return the first new cluster id, or 0 if the backup has no queue."""
    try:
        if "security" in backup.archive.getnames():
            create_security_folder(home)
        unpack(backup, home)
        first_cluster = _skip_ids(home, backup)
        _raise_epoch(home)
    except BaseException:
        # Half a restore must not be able to start.
        for path in _pools_own(home):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        raise
    _keep_identity(home, backup)
    return first_cluster


def _pools_own(home: Home) -> list[Path]:
    this_machines = (home.config_folder, home.accounts_file, home.service_mark)
    return [path for path in stored_entries(home) if path not in this_machines]


def _queue_file(home: Home) -> Path:
    return home.state_folder / "queue.sqlite"


def _is_used(home: Home) -> bool:
    if membership_file(home).exists():
        return True
    if not _queue_file(home).exists():
        return False
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(_queue_file(home))) as queue:
        return bool(queue.execute("SELECT next_cluster FROM queue").fetchone() != (1,))
    return True


def _skip_ids(home: Home, backup: Backup) -> int:
    """Move the next cluster id on, and change the queue's identity, which is part of each run's name."""
    if not _queue_file(home).exists():
        return 0
    age_s = max(time.time() - backup.taken_at, 0)
    skipped = _SKIPPED_IDS + int(min(age_s * _SKIPPED_IDS_PER_S, _MOST_SKIPPED_AT_THAT_RATE) + age_s)
    try:
        with contextlib.closing(sqlite3.connect(_queue_file(home))) as queue, queue:
            if (finding := queue.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(finding)
            change = "UPDATE queue SET next_cluster = next_cluster + ?, identity = ?"
            queue.execute(change, (skipped, os.urandom(4).hex()))
            first_cluster: int = queue.execute("SELECT next_cluster FROM queue").fetchone()[0]
    except sqlite3.Error as error:
        raise UserError(f"the backup's queue cannot be used: {error}.", "Restore an earlier one.") from None
    save_secret(restoration_file(home), json.dumps(Restoration(first_cluster, int(time.time()))))
    return first_cluster


def _raise_epoch(home: Home) -> None:
    membership = read_membership(home)
    if membership is None or membership.host_role is not HostRole.CENTRAL:
        return
    # The time makes the later of two restores of one backup the successor of the earlier.
    epoch = max(read_central(home, membership).epoch + 1, membership.epoch + 1, int(time.time()))
    save_central(home, CentralRecord(epoch, [], []))
    save_membership(home, membership._replace(epoch=epoch))
    # A token in the backup may have been used or withdrawn since.
    roster = SecurityPaths(home).roster
    try:
        save_secret(roster, json.dumps(json.loads(roster.read_bytes()) | {"invitations": {}}))
    except (ValueError, TypeError) as error:
        raise UserError(f"the backup's roster cannot be used: {error}.", "Restore an earlier one.") from None


def _keep_identity(home: Home, backup: Backup) -> None:
    """Keep the old host's name, on which the names of users and of the schedd rest, but not its interface."""
    membership, path = read_membership(home), home.config_folder / _CONFIG_FILE
    lines = ["# Written by `pymaster restore`. Users, jobs and other hosts know the pool by this name."]
    if name := backup.host or (membership.name if membership else ""):
        lines += [f"FULL_HOSTNAME = {name}", f"HOSTNAME = {name.partition('.')[0]}"]
    replace_durably(path, "\n".join([*lines, ""]).encode(), is_public=True)
    try:
        config = load_config(home.path, "COLLECTOR")
    except UserError:
        # The start reports it.
        return
    if not _has_interface(interface := config.text("NETWORK_INTERFACE") or "*"):
        spares = [word for word in config.words("SPARE_CENTRAL_HOSTS") if _has_interface(word)]
        lines.append(f"NETWORK_INTERFACE = {spares[0] if spares else '*'}")
        replace_durably(path, "\n".join([*lines, ""]).encode(), is_public=True)
        warn(Notice(f"this machine has no interface {interface}, so {path} sets {lines[-1]}."))
    if forwarded := config.text("TCP_FORWARDING_HOST"):
        warn(Notice(f"TCP_FORWARDING_HOST is still {forwarded}.", "Make it lead here, or change it."))


def _has_interface(setting: str) -> bool:
    interfaces = psutil.net_if_addrs()
    names = [*interfaces, *(each.address for addresses in interfaces.values() for each in addresses)]
    is_everywhere = setting.startswith("127.") or setting in ("0.0.0.0", "::", "::1")
    return is_everywhere or any(fnmatch.filter(names, each) for each in setting.replace(",", " ").split())
