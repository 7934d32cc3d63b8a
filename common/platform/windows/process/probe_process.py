"""Running a short helper program so that it can be ended with all that it started."""

import subprocess
from collections.abc import Mapping, Sequence

import trio

from pybatchd.common.platform.windows.api.command_lines import command_line
from pybatchd.common.platform.windows.process.detached import kill_tree


async def start_probe(
    command: Sequence[str], cwd: str | None, environment: Mapping[str, str]
) -> trio.Process:
    line, variables = command_line(command, environment)
    return await trio.lowlevel.open_process(
        line,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        env=variables,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )


def kill_probe(process: trio.Process) -> None:
    kill_tree(process.pid)
