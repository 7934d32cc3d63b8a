"""pyversion: the version lines that HTCondor's clients parse."""

from __future__ import annotations

from pybatchd.common.platform import host
from pybatchd.common.pool.version import system_name
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.version import version_lines

COMMAND = Command(
    name="pyversion",
    usage="[options]",
    summary="Print the HTCondor release whose files pybatchd reads, its own version, and the platform.",
    example="pyversion",
    flags=[Flag("arch", "print only the processor"), Flag("opsys", "print only the operating system")],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    arguments.refuse_words()
    if arguments.has("arch"):
        print(host.arch())
    if arguments.has("opsys"):
        print(system_name())
    if not arguments.flags:
        print(version_lines())
    return 0
