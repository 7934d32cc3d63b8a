"""Joins this command's terminal, or its pipes, to a command inside a job."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

from pybatchd.commands.running.standard_files import read_stdin, write_output
from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.shells import HAS_TERMINALS, follow_window_size, raw_terminal
from pybatchd.common.protocol.messages.streams import ResizeTerminal, RunCommand
from pybatchd.jobs.streams import Pump, Stream
from pybatchd.rpc.connect import ConnectionLostError

# As with ssh, this status says that the command's own is not known.
NO_STATUS = 255


def is_on_terminal() -> bool:
    return HAS_TERMINALS and os.isatty(0)


def run_in_job(stream: Stream, line: str, wants_terminal: bool, reads_input: bool = True) -> int:
    """Run the line, or a shell if it is empty, and return its status. Raise UserError if it is cut short."""
    # The number of a standard file that was closed may now be the connection's.
    reads_input = reads_input and sys.stdin is not None
    if sys.stderr is None:
        raise UserError("standard error is closed.", "Send it to /dev/null instead.")
    terminal = (os.environ.get("TERM") or "xterm") if wants_terminal else ""
    is_raw = wants_terminal and reads_input and is_on_terminal() and stream.opened.has_terminals
    pump = Pump(stream.connection, lambda _: read_stdin() if reads_input else b"", write_output)
    was_resized = threading.Event()

    def pass_size_on() -> None:
        if was_resized.is_set():
            was_resized.clear()
            pump.send(ResizeTerminal(*_window_size()))

    if wants_terminal:
        follow_window_size(was_resized.set)
    try:
        with raw_terminal() if is_raw else contextlib.nullcontext():
            pump.send(RunCommand(line, terminal, *_window_size()))
            ending = pump.run(pass_size_on)
    except ConnectionLostError:
        raise UserError("the connection to the job broke.", "`pyq` shows whether it still runs.") from None
    if ending.has_job_ended:
        raise UserError("the job has ended, and its shell with it.")
    return ending.status


def _window_size() -> tuple[int, int]:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return rows or 24, columns or 80
    return 24, 80
