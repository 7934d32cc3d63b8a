"""The configuration that daemons run on."""

from pybatchd.common.config import Config, load_config
from pybatchd.common.home import Home
from pybatchd.common.wire.schema import Role


def accepted_config(home: Home, role: Role) -> tuple[str, Config]:
    """The configuration as this daemon sees it, and the serial that the master's pings carry for it."""
    return "", load_config(home.path, role.upper())
