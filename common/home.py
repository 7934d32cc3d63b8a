"""A pool's folder: where its files lie, and how its daemons are found."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.errors import UserError
from pybatchd.common.platform.account import user_data_folder
from pybatchd.common.platform.locks import lock_holder

HOME_VARIABLE = "PYBATCHD_HOME"
LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"<{self.host}:{self.port}>"

    @classmethod
    def parse(cls, text: str) -> Address:
        """Read `host:port` or HTCondor's `<host:port?options>`. Raises ValueError."""
        host, _, port = text.strip("<>").partition("?")[0].rpartition(":")
        if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError(f'"{text}" is not an address such as <127.0.0.1:9618>')
        return cls(host, int(port))


class Home:
    """Daemons go by name: "schedd", or "dagman-12" where there can be several."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(path))
        self.config_folder = self.path / "config.d"
        self.log_folder = self.path / "log"
        # What must outlive a reboot: the queue, usage, a drain.
        self.state_folder = self.path / "state"
        # Checkpoints, in a folder `cluster.proc` for each job that has one.
        self.spool_folder = self.path / "spool"
        self.execute_folder = self.path / "execute"
        # What only matters while daemons run: locks, addresses, proofs of identity.
        self.run_folder = self.path / "run"
        self.proof_folder = self.run_folder / "proof"

    @property
    def is_system(self) -> bool:
        """Whether the pool serves all of the host's users, and not only the folder's owner."""
        return (self.path / "system").exists()

    def create(self) -> None:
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
        """A job's spool folder. `user` is its User attribute."""
        return (self.spool_folder / user if self.is_system else self.spool_folder) / job_id

    def lock_file(self, daemon: str) -> Path:
        return self.run_folder / f"{daemon}.lock"

    def log_file(self, daemon: str) -> Path:
        return self.log_folder / f"{daemon}.log"

    def pid(self, daemon: str) -> int | None:
        """The live process of that name. A daemon must not ask about itself (see `lock_holder`)."""
        return lock_holder(self.lock_file(daemon))

    def address(self, daemon: str) -> Address | None:
        """Where the daemon listens, or last did."""
        try:
            return Address.parse((self.run_folder / f"{daemon}.address").read_text(encoding="ascii"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def publish_address(self, daemon: str, address: Address) -> None:
        # Not writing an unchanged address lets a daemon restart on a full disk.
        if self.address(daemon) != address:
            draft = self.run_folder / f"{daemon}.address.new"
            draft.write_text(str(address), encoding="ascii")
            draft.replace(draft.with_suffix(""))


def find_home() -> Home:
    return Home(os.environ.get(HOME_VARIABLE) or os.path.join(user_data_folder(), "pybatchd"))


class NoPoolError(UserError):
    def __init__(self, home: Home) -> None:
        super().__init__(f"no pool is running in {home.path}.", "Start one with `pymaster start`.")
