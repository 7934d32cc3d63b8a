"""pyversion: the version lines that HTCondor's clients parse."""

from __future__ import annotations

from collections.abc import Sequence

import pybatchd
from pybatchd.common.errors import UserError
from pybatchd.common.macros import HTCONDOR_VERSION
from pybatchd.common.platform import host
from pybatchd.terminal.cli import Arguments, Command, Flag

COMMAND = Command(
    name="pyversion",
    usage="[options]",
    summary="Print the HTCondor release whose files pybatchd reads, its own version, and the platform.",
    example="pyversion",
    flags=[Flag("arch", "print only the processor"), Flag("opsys", "print only the operating system")],
)


def version_lines() -> str:
    release = ".".join(map(str, HTCONDOR_VERSION))
    return (
        f"$CondorVersion: {release} pybatchd {pybatchd.__version__} $\n"
        f"$CondorPlatform: {host.arch()}-{_system()} $"
    )


def _system() -> str:
    return "_".join(filter(None, host.distribution()))


def _show(arguments: Arguments) -> int:
    if arguments.words:
        raise UserError(
            f'"{arguments.words[0]}" is not a supported option.', "`pyversion --help` lists them."
        )
    if arguments.has("arch"):
        print(host.arch())
    if arguments.has("opsys"):
        print(_system())
    if not arguments.flags:
        print(version_lines())
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_show, argv)
