"""The configuration that the daemons run with, which `pymaster start` or `pyreconfig` has checked."""

from pybatchd.common.config import Config, load_config
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.roles import Role


def accepted_config(home: Home, role: Role) -> tuple[str, Config]:
    """Return the serial that the master's pings carry for the configuration, and this daemon's view of it.

    A daemon that was started without `pymaster` reads the configuration files themselves.
    """
    if snapshot := read_snapshot(home):
        return snapshot.serial, config_from(snapshot, home, role.value)
    return "", load_config(home.path, role.upper())
