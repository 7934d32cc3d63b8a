"""Running a short helper program so that it can be ended with all that it started."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

import trio


async def start_probe(
    command: Sequence[str], cwd: str | None, environment: Mapping[str, str]
) -> trio.Process:
    return await trio.lowlevel.open_process(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        env=environment,
        start_new_session=True,
    )


def kill_probe(process: trio.Process) -> None:
    """Kill the probe's process group.

    Call this before reaping the probe, while its pid still names that group.
    """
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
