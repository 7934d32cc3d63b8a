"""Applies edited config files to the running pool."""

from __future__ import annotations

from pybatchd.common.pool.home import find_home
from pybatchd.hosts import pool_control
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pyreconfig",
    "",
    "Check the pool's config files, and return once every daemon runs on them.\n"
    "A bad configuration is refused whole, and the old one stays in force.",
    'echo "START = KeyboardIdle > 600" > "$PYBATCHD_HOME/config.d/50-desk.conf" && pyreconfig',
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    arguments.refuse_words("pyreconfig acts on the whole pool.")
    pool_control.reconfigure_pool(find_home())
    return 0
