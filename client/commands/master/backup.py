"""`pymaster backup` and `restore`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import SUPERUSER_IN_WORDS, SYSTEM_POOL_FOLDER, is_superuser
from pybatchd.common.pool.home import HOME_VARIABLE, Home, find_home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts import pool_control
from pybatchd.hosts.backup_files import Backup, open_backup
from pybatchd.hosts.backups import back_up
from pybatchd.hosts.restoring import make_room, restore
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import show_time

BACKUP = Command(
    "pymaster backup",
    "FILE",
    "Write all that the pool stores to a new tar file, while it runs. BACKUP_DIR does this at intervals.",
    "pymaster backup pool.tar",
)
RESTORE = Command(
    "pymaster restore",
    "[--force] [--no-start] FILE",
    "Bring back the pool in a backup and start it, in place of the host that wrote the file.\n"
    "A system pool is installed first, if it is not yet.",
    "pymaster restore pool.tar",
    [
        Flag("force", "if a pool that has been used is here, stop it and set its files aside"),
        Flag("no-start", "leave the start to `pymaster start`"),
    ],
)


def _back_up(arguments: Arguments) -> int:
    if len(arguments.words) != 1:
        raise UserError("name one file to write.", "As in `pymaster backup pool.tar`.")
    home = find_home()
    back_up(home, Path(arguments.words[0]))
    print(f"Copied the pool in {home.path} to {arguments.words[0]}.")
    return 0


def _restore(arguments: Arguments) -> int:
    if len(arguments.words) != 1:
        raise UserError("name one backup.", "As in `pymaster restore pool.tar`.")
    with open_backup(Path(arguments.words[0])) as backup:
        home = _home_for(backup)
        if aside := make_room(home, may_displace=arguments.has("force")):
            print(f"The files of the pool that was here are now in {aside}.")
        first_cluster = restore(home, backup)
    print(f"Restored the pool as of {show_time(backup.taken_at)} into {home.path}.")
    if first_cluster:
        print(f"New clusters are numbered from {first_cluster}. Older jobs that do not run wait out a lease.")
    if not arguments.has("no-start"):
        pool_control.start_pool(home)
    membership = read_membership(home)
    if membership and membership.host_role is HostRole.CENTRAL:
        address = home.address("collector-tls")
        print("Hosts find this one by themselves at its old address, or at one of SPARE_CENTRAL_HOSTS.")
        print(f"Otherwise run this on each: pymaster rejoin {str(address or 'ADDRESS').strip('<>')}")
    return 0


def _home_for(backup: Backup) -> Home:
    """Return the folder to restore into, which is a system pool exactly if the backup is of one."""
    if backup.accounts and not is_superuser():
        raise UserError(f"this is a system pool's backup, which only {SUPERUSER_IN_WORDS} can restore.")
    if not backup.accounts:
        if (home := pool_control.home_to_start()).is_system:
            remedy = "Restore it as its owner, or let PYBATCHD_HOME name a new folder."
            raise UserError(f"this is a personal pool's backup, and {home.path} is a system pool.", remedy)
        return home
    home = find_home() if os.environ.get(HOME_VARIABLE) else Home(SYSTEM_POOL_FOLDER)
    if home.path != Home(SYSTEM_POOL_FOLDER).path:
        if home.is_system:
            return home
        raise UserError(
            f"this is a system pool's backup, and {home.path} is not one.", "Unset PYBATCHD_HOME."
        )
    count = len(backup.accounts) - 1
    if not (home.service_mark.exists() and len(home.pool_accounts) >= count):
        install = ["install", "--no-start", "--pool-accounts", str(count)]
        program = "import sys; from pybatchd.commands.pymaster import main; sys.exit(main())"
        if subprocess.run([sys.executable, "-P", "-c", program, *install], check=False).returncode:
            raise UserError("the system pool could not be installed.", "Nothing was restored.")
    return home


VERBS = {"backup": (BACKUP, _back_up), "restore": (RESTORE, _restore)}
