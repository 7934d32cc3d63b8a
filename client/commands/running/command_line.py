"""Tells a command's own flags from those of the command that it is to run."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Command


def with_separator(command: Command, words: Sequence[str], words_before: int = 0) -> list[str]:
    """Insert `--` before the command to run, so that later flags are its own, as in `pyrun make -j 4`."""
    for index, word in enumerate(words):
        if word == "--":
            break
        with contextlib.suppress(UserError):
            if len(command.parse(words[: index + 1]).words) > words_before:
                return [*words[:index], "--", *words[index:]]
    return list(words)
