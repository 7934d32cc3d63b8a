"""`pymaster logs`: the end of a host's logs."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import find_home
from pybatchd.common.protocol.messages.fleet import MAX_LOG_LINES, HostTask, TaskKind
from pybatchd.hosts.fleet import ask_host
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable

COMMAND = Command(
    "pymaster logs",
    "[--lines N] HOST [DAEMON]",
    "On the central host: print the end of each log of a host's daemons, or of one daemon's.",
    "pymaster logs lab7\npymaster logs lab7 startd --lines 200",
    [Flag("lines", f"how many lines of each log (20), up to {MAX_LOG_LINES}", "N", aliases=("n",))],
)


def _show(arguments: Arguments) -> int:
    if len(arguments.words) not in (1, 2):
        raise UserError("name a host, and at most one daemon.", "`pymaster hosts` lists the hosts.")
    host, daemon = (*arguments.words, "")[:2]
    lines = arguments.integer("lines", least=1) or 20
    if lines > MAX_LOG_LINES:
        raise UserError(f"--lines goes up to {MAX_LOG_LINES}.")
    logs = ask_host(find_home(), host, HostTask(TaskKind.LOGS, daemon.lower(), lines), str, str)
    if not logs:
        raise UserError(f"{host} has no log of a {daemon or 'daemon'}.")
    for path, text in logs:
        print(*map(printable, [f"==> {host}:{path} <==", *text.split("\n")]), sep="\n")
    return 0


VERBS = {"logs": (COMMAND, _show)}
