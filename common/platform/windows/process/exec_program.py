"""Handing this process over to another program."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn

from pybatchd.common.platform.windows.api.command_lines import command_line


def become(command: Sequence[str]) -> NoReturn:
    """Run the program, and exit as it does, because Windows cannot replace a process."""
    line, variables = command_line(command, os.environ)
    # Ctrl-C reaches the program too, which decides what follows.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(ctypes.c_int32(subprocess.call(line, env=variables, stdin=0, stdout=1, stderr=2)).value)
