"""A pool's folder: where its files lie, and how its daemons are found."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import SYSTEM_POOL_FILE
from pybatchd.common.platform.account import (
    SUPERUSER_IN_WORDS,
    SYSTEM_POOL_FOLDER,
    account_name,
    is_superuser,
    owner_id,
    user_data_folder,
)
from pybatchd.common.platform.host import full_hostname
from pybatchd.common.platform.locks import lock_holder
from pybatchd.common.platform.status_files import publish, read_published
from pybatchd.common.pool.host_record import recorded_host
from pybatchd.common.pool.worker_names import kind_of, owner_of

HOME_VARIABLE = "PYBATCHD_HOME"
OWNER_VARIABLE = "PYBATCHD_OWNER"
LOOPBACK = "127.0.0.1"
# The service account's subfolder in a system pool's run and log folders.
SERVICE_FOLDER = "service"
# Root's files about workers lie apart, where no owner's folder can take their names.
WORKERS_FOLDER = "workers"
_ROOTS_OWN = ("master", "pymaster")
# While one of these lives, a personal pool's queue or sandboxes are in use.
_MAIN_DAEMONS = ("master", "schedd", "startd", "starter")
_LONGEST_ADDRESS = 300


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"<{self.as_typed}>"

    @property
    def as_typed(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host.startswith("127.") or self.host == "::1"

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read `host:port` or HTCondor's `<host:port?options>`. Raises ValueError."""
        host, _, port = text.strip("<>").partition("?")[0].rpartition(":")
        if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError(f'"{text}" is not an address such as <127.0.0.1:9618>')
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    @classmethod
    def parse_typed(cls, text: str, usual_port: int) -> "Address":
        """Read a name or an address of either IP version, with or without a port. Raises ValueError."""
        bare = text.strip("<>")
        has_port = "]:" in bare or bare.count(":") == 1
        address = cls.parse(bare) if has_port else cls(bare.strip("[]"), usual_port)
        if not all(each.isalnum() or each in ".-_:%" for each in address.host or "?"):
            raise ValueError(f'"{text}" is not a host\'s name or address')
        return address


class Home:
    """The paths in a pool's folder, and the daemons that run there.

    Daemons go by name: "schedd", or "dagman-12" and "shadow@ann@lab" where there can be several.

    In a system pool the folder is root's. The service account and each owner write only to folders of their
    own, which lie directly in folders of root's, so that none can be swapped for a link.
    """

    def __init__(self, path: str | os.PathLike[str], owner: str = "") -> None:
        """`owner` is the user that this process works for, if it is a system pool's worker or DAG manager."""
        self.path = Path(os.path.abspath(path))
        self.owner = owner
        self.config_folder = self.path / "config.d"
        self.log_folder = self.path / "log"
        # This holds what must outlive a reboot: the queue, usage, a drain.
        self.state_folder = self.path / "state"
        self.logins_folder = self.state_folder / "logins"
        # Checkpoints, in a folder `cluster.proc` for each job that has one.
        self.spool_folder = self.path / "spool" / owner
        self.execute_folder = self.path / "execute" / owner
        # This holds what only matters while daemons run: locks, addresses, and the files of local
        # authentication.
        self.run_folder = self.path / "run"
        self.proof_folder = self.run_folder / "proof"
        # A worker keeps its recovery records here.
        self.worker_folder = self.run_folder / owner
        # Only a system pool has it. It names the service account, and then the pool accounts.
        self.accounts_file = self.path / SYSTEM_POOL_FILE
        # This file exists while the pool is installed as a service.
        self.service_mark = self.path / "installed"

    @property
    def is_system(self) -> bool:
        """Whether the pool serves all of the host's users, and not only the folder's owner."""
        return os.path.exists(self.accounts_file)

    @property
    def service_account(self) -> str:
        return read_published(self.accounts_file).decode().split()[0]

    @property
    def pool_accounts(self) -> list[str]:
        return read_published(self.accounts_file).decode().split()[1:]

    def create(self) -> None:
        """Create a personal pool's folders. A system pool's are made by its master."""
        if self.is_system:
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (
            self.config_folder,
            self.log_folder,
            self.state_folder,
            self.spool_folder,
            self.execute_folder,
            self.run_folder,
            self.proof_folder,
        ):
            folder.mkdir(mode=0o700, exist_ok=True)

    def spool_of(self, user: str, job_id: str) -> Path:
        """Return a job's spool folder. `user` is its User attribute."""
        return self.path / "spool" / (user if self.is_system else "") / job_id

    def owners(self) -> list[str]:
        """Return the users for whom a system pool has set up workers."""
        return sorted(path.name for path in self.run_folder.glob("*@*") if os.path.isdir(path))

    def account_of(self, daemon: str) -> str | None:
        """Return the account that the daemon runs as, if any has been chosen."""
        try:
            return account_name(owner_id(self.run_folder / self._subfolder(daemon)))
        except OSError:
            return None

    def lock_file(self, daemon: str) -> Path:
        return self.run_folder / self._subfolder(daemon) / f"{kind_of(daemon)}.lock"

    def log_file(self, daemon: str) -> Path:
        return self.log_folder / self._subfolder(daemon) / f"{kind_of(daemon)}.log"

    def launch_record(self, daemon: str) -> Path:
        return self.run_folder / (WORKERS_FOLDER if owner_of(daemon) else "") / f"{daemon}.launched"

    def pid(self, daemon: str) -> int | None:
        """Return the pid of the live daemon. A daemon must not ask about itself (see `lock_holder`)."""
        if not self.is_system:
            return lock_holder(self.lock_file(daemon))
        # Locks are private, or anyone could take them. Only root writes the records of launches.
        if (daemon in _ROOTS_OWN and is_superuser()) or (self.owner and daemon.startswith("dagman")):
            return lock_holder(self.lock_file(daemon))
        return self.launched_pid(daemon)

    def launched_pid(self, daemon: str) -> int | None:
        """Return the process that was last started under that name, if it lives."""
        from pybatchd.common.platform.json_files import read_json
        from pybatchd.common.platform.process_identity import is_hidden, process_identity

        pid, mark, *_ = read_json(self.launch_record(daemon)) or (0, None)
        return int(pid) if mark and (process_identity(pid) == mark or is_hidden(pid)) else None

    def other_host(self) -> str | None:
        """Return the host that this personal pool belongs to, unless that is this one or none."""
        recorded = recorded_host(self.path)
        # Daemons that run here show that this host was renamed while they ran.
        if recorded in (None, full_hostname()) or any(map(self.launched_pid, _MAIN_DAEMONS)):
            return None
        return recorded

    def is_locked_elsewhere(self) -> bool:
        """Return whether a daemon of this personal pool runs on another host, or in another container."""
        return any(self.pid(daemon) == 0 for daemon in _MAIN_DAEMONS)

    def address(self, daemon: str) -> Address | None:
        """Return where the daemon listens, or last did."""
        try:
            text = read_published(self._address_file(daemon), _LONGEST_ADDRESS)
            address = Address.parse(text.decode("ascii"))
        except PermissionError:
            if self.is_system:
                return None
            raise
        except (OSError, ValueError):
            return None
        return address if address.host == LOOPBACK or not owner_of(daemon) else None

    def publish_address(self, daemon: str, address: Address) -> None:
        # Not writing an unchanged address lets a daemon restart on a full disk.
        if self.address(daemon) != address:
            publish(self._address_file(daemon), str(address).encode("ascii"))

    def _address_file(self, daemon: str) -> Path:
        return self.lock_file(daemon).with_suffix(".address")

    def _subfolder(self, daemon: str) -> str:
        if daemon in _ROOTS_OWN or not self.is_system:
            return ""
        return self.owner if daemon.startswith("dagman") else owner_of(daemon) or SERVICE_FOLDER


def personal_home() -> Home:
    """Return the user's own pool, by default `pybatchd` in the data folder.

    Other hosts that share the data folder use `pybatchd-HOST` beside it.
    """
    if chosen := os.environ.get(HOME_VARIABLE):
        return Home(chosen)
    first = Home(os.path.join(user_data_folder(), "pybatchd"))
    recorded = recorded_host(first.path)
    if recorded == full_hostname():
        return first
    own = Home(f"{first.path}-{full_hostname()}")
    is_taken = first.other_host() or (recorded is None and first.is_locked_elsewhere())
    return own if is_taken or own.path.is_dir() else first


def find_home() -> Home:
    """Return the pool that PYBATCHD_HOME names, or else a running personal pool, or else the system pool."""
    personal, system = personal_home(), Home(SYSTEM_POOL_FOLDER)
    if os.environ.get(HOME_VARIABLE) or not os.path.exists(system.service_mark):
        return personal
    with contextlib.suppress(OSError):
        if any(personal.pid(daemon) for daemon in _MAIN_DAEMONS):
            return personal
    return system


def daemon_home() -> Home:
    """Return the pool as this daemon sees it, with the owner that the daemon works for."""
    home = find_home()
    return Home(home.path, os.environ.get(OWNER_VARIABLE, "")) if home.is_system else home


class NoPoolError(UserError):
    def __init__(self, home: Home) -> None:
        remedy = f"As {SUPERUSER_IN_WORDS}, start it with" if home.is_system else "Start one with"
        super().__init__(f"no pool is running in {home.path}.", f"{remedy} `pymaster start`.")
