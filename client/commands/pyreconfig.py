"""Puts edited config files in force."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.commands import pool_control
from pybatchd.commands.cli import Arguments, Command
from pybatchd.common.control.processes import MASTER, find, live_daemons
from pybatchd.common.errors import UserError
from pybatchd.common.home import NoPoolError, find_home

COMMAND = Command(
    "pyreconfig",
    "",
    "Check the pool's config files, and return once every daemon runs on them.\n"
    "A bad configuration is refused whole, and the old one stays in force.",
    'echo "START = KeyboardIdle > 600" > "$PYBATCHD_HOME/config.d/50-desk.conf" && pyreconfig',
)


def _act(arguments: Arguments) -> int:
    if arguments.words:
        raise UserError(f'"{arguments.words[0]}" is not expected.', "pyreconfig acts on the whole pool.")
    home = find_home()
    if not live_daemons(home):
        raise NoPoolError(home)
    pool_control.take_turn(home)
    pool_control.refuse_while_stopping(home)
    master = find(home, MASTER)
    if master is None:
        raise UserError("the master is not running.", "`pymaster start` starts it, on the new configuration.")
    with master:
        snapshot = pool_control.accept_config(home)
        master.wake()
        pool_control.wait_until_settled(home, master.pid, snapshot)
    print("The daemons run on the new configuration.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
