"""Runs the program of an `include command` line."""

from __future__ import annotations

import shlex
import subprocess
import threading
from collections.abc import Mapping

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import limits
from pybatchd.common.macros.lines import excerpt
from pybatchd.common.platform.atomic_write import write_atomically


def command_output(command: str, cwd: str, environment: Mapping[str, str], where: Location) -> str:
    """Run the program without a shell, and return its output."""
    try:
        if not (words := split_command(command)):
            raise ValueError("it names no program")
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=cwd or None,
            env=environment,
        )
        return textfile.decode(_collect(process))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f'The command "{excerpt(command)}" failed: {cause}.', "Run it by hand to see why.", where
        ) from None


def save_output(text: str, path: str, where: Location) -> None:
    """Write the file of `include command into FILE`, whole or not at all."""
    try:
        write_atomically(path, text.encode("utf-8", "surrogateescape"), has_many_writers=True)
    except OSError as error:
        raise UserError(
            f'Cannot write "{path}": {error.strerror}.', "Name a file in a folder that you may write.", where
        ) from None


def split_command(command: str) -> list[str]:
    """Split a command into words, with quotes as in a shell. Raises ValueError for an unclosed quote."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    # A backslash is part of a Windows path.
    lexer.escape = lexer.commenters = ""
    return list(lexer)


def _collect(process: subprocess.Popen[bytes]) -> bytes:
    output = bytearray()

    def drain() -> None:
        assert process.stdout
        with process.stdout as pipe:
            while len(output) <= limits.MAX_INCLUDED_BYTES and (chunk := pipe.read(2**16)):
                output.extend(chunk)
        if len(output) <= limits.MAX_INCLUDED_BYTES:
            process.wait()

    # A thread does the reading, because there is no portable timeout for reading a pipe.
    reader = threading.Thread(target=drain, daemon=True)
    reader.start()
    try:
        reader.join(limits.MAX_COMMAND_SECONDS)
        late = reader.is_alive()
    finally:
        process.kill()
        status = process.wait()
    if late:
        raise ValueError(f"it ran past the limit of {limits.MAX_COMMAND_SECONDS} seconds")
    if len(output) > limits.MAX_INCLUDED_BYTES:
        raise ValueError(f"it printed more than the limit of {limits.MAX_INCLUDED_BYTES >> 20} MiB")
    if status:
        raise ValueError(f"its exit status is {status}")
    return bytes(output)
