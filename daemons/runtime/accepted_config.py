"""The configuration that daemons run on."""

from pybatchd.common.config import Config, load_config
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.schema import Role


def accepted_config(home: Home, role: Role) -> tuple[str, Config]:
    """The configuration as this daemon sees it, and the serial that the master's pings carry for it.

    A daemon that was started without `pymaster` reads the files.
    """
    if snapshot := read_snapshot(home):
        return snapshot.serial, config_from(snapshot, home, role.value)
    return "", load_config(home.path, role.upper())
