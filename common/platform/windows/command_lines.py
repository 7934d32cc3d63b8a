"""From a program and its arguments to the one line of text that Windows starts a process with."""

from __future__ import annotations

import errno
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

from pybatchd.common.platform.win32 import system_folder

_LONGEST_LINE = 32766
_LONGEST_BATCH_LINE = 8100
_PLAIN_WORD = re.compile(r"[\w#$*+\-./:?@\\]+", re.ASCII)
_POWERSHELL_OPTIONS = ("-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File")


def start_program(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: str,
    streams: tuple[int, int, int],
    flags: int,
) -> subprocess.Popen[bytes]:
    line, variables = command_line(command, environment)
    stdin, stdout, stderr = streams
    flags |= subprocess.CREATE_NO_WINDOW
    return subprocess.Popen(
        line, env=variables, cwd=folder, stdin=stdin, stdout=stdout, stderr=stderr, creationflags=flags
    )


def command_line(command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """With the environment that it needs, in which the last of two names that differ in case wins.

    Raises ValueError if the arguments could not arrive as they are.
    """
    variables = dict({name.upper(): (name, value) for name, value in environment.items()}.values())
    # Windows ignores final dots and spaces, so `run.bat.` is a batch file too.
    program = os.path.normpath(command[0]).rstrip(". ")
    words = [program, *command[1:]]
    match os.path.splitext(program)[1].lower():
        case ".bat" | ".cmd":
            return f'"{system_folder()}\\cmd.exe" /d /v:off /s /c "{_batch_line(words)}"', variables
        case ".py":
            words.insert(0, sys.executable)
        case ".ps1":
            words[:0] = [f"{system_folder()}\\WindowsPowerShell\\v1.0\\powershell.exe", *_POWERSHELL_OPTIONS]
    line = subprocess.list2cmdline(words)
    if len(line) > _LONGEST_LINE:
        raise OSError(errno.E2BIG, f"Windows takes at most {_LONGEST_LINE} characters", command[0])
    return line, variables


def _batch_line(words: list[str]) -> str:
    line = " ".join(map(_batch_word, words))
    if len(line) > _LONGEST_BATCH_LINE:
        raise OSError(errno.E2BIG, f"cmd.exe takes at most {_LONGEST_BATCH_LINE} characters")
    return line


def _batch_word(word: str) -> str:
    """Such that both `%~1` and a program that is handed `%1` get the word itself."""
    if _PLAIN_WORD.fullmatch(word):
        return word
    if any(character in word for character in '"%\r\n'):
        raise ValueError(f"cmd.exe would change a double quote, % or line break in an argument: {word!r}")
    if word.endswith("\\"):
        raise ValueError(f"cmd.exe cannot pass a final backslash in an argument that needs quotes: {word}")
    return f'"{word}"'
