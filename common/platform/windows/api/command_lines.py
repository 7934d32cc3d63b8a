"""From a program and its arguments to the one line of text that Windows starts a process with."""

from __future__ import annotations

import errno
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

from pybatchd.common.platform.windows.api.share_drives import with_drive_letter
from pybatchd.common.platform.windows.api.win32 import system_folder

_LONGEST_LINE = 32766
_LONGEST_BATCH_LINE = 8100
_PLAIN_WORD = re.compile(r"[\w#$%*+\-./:?@\\]+", re.ASCII)
_BATCH_FILES = (".bat", ".cmd")
# No escape hides a % from cmd.exe on its command line, but it does not expand a variable's value again.
_PERCENT_VARIABLE = "PYBATCHD_PERCENT"
_POWERSHELL_OPTIONS = ("-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File")


class ShellLine(str):
    """A last argument for `cmd.exe /s /c`, which takes it with its quotes as the user wrote them."""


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
    if _kind_of(command[0]) in _BATCH_FILES:
        folder = with_drive_letter(folder)
    return subprocess.Popen(
        line, env=variables, cwd=folder, stdin=stdin, stdout=stdout, stderr=stderr, creationflags=flags
    )


def command_line(command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the command line, and the environment that it needs.

    Of two variables whose names differ only in case, the last wins. Raises ValueError if the arguments could
    not arrive unchanged.
    """
    variables = dict({name.upper(): (name, value) for name, value in environment.items()}.values())
    words = [_program_path(command[0]), *command[1:]]
    match _kind_of(command[0]):
        case kind if kind in _BATCH_FILES:
            line = f'"{system_folder()}\\cmd.exe" /d /v:off /s /c "{_batch_line(words)}"'
            return line, {**variables, _PERCENT_VARIABLE: "%"}
        case ".py":
            words.insert(0, sys.executable)
        case ".ps1":
            words[:0] = [f"{system_folder()}\\WindowsPowerShell\\v1.0\\powershell.exe", *_POWERSHELL_OPTIONS]
    line = subprocess.list2cmdline(words)
    if isinstance(words[-1], ShellLine):
        line = f'{subprocess.list2cmdline(words[:-1])} "{words[-1]}"'
    if len(line) > _LONGEST_LINE:
        raise OSError(errno.E2BIG, f"Windows takes at most {_LONGEST_LINE} characters", command[0])
    return line, variables


def _program_path(program: str) -> str:
    """Return the path that Windows will run.

    It ignores final dots and spaces, so `run.bat.` is a batch file too.
    """
    return os.path.normpath(program).rstrip(". ")


def _kind_of(program: str) -> str:
    return os.path.splitext(_program_path(program))[1].lower()


def _batch_line(words: list[str]) -> str:
    line = " ".join(map(_batch_word, words)).replace("%", f"%{_PERCENT_VARIABLE}%")
    if len(line) > _LONGEST_BATCH_LINE:
        raise OSError(errno.E2BIG, f"cmd.exe takes at most {_LONGEST_BATCH_LINE} characters")
    return line


def _batch_word(word: str) -> str:
    """Quote a word so that both `%~1` and a program that is handed `%1` get it unchanged."""
    if _PLAIN_WORD.fullmatch(word):
        return word
    if any(character in word for character in '"\r\n'):
        raise ValueError(f"cmd.exe would change a double quote or a line break in an argument: {word!r}")
    if word.endswith("\\"):
        raise ValueError(f"cmd.exe cannot pass a final backslash in an argument that needs quotes: {word}")
    return f'"{word}"'
