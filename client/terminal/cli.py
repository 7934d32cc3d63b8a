"""Command lines as HTCondor's tools read them, which argparse cannot.

Flags take one dash or two, may be shortened, and may carry letters after a colon (`-af:jr`).
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pybatchd.common.errors import Notice, UserError


class Flag(NamedTuple):
    """One flag. A shortened name picks the first flag that it starts, so list the common ones first."""

    name: str
    help: str
    # One word for each value, such as "EXPR". A last word ending in "..." takes all up to the next flag.
    values: str = ""
    aliases: tuple[str, ...] = ()
    takes_letters: bool = False


class Given(NamedTuple):
    """One use of a flag."""

    name: str
    values: list[str]
    letters: str


class Arguments:
    """A parsed command line: the flags in order, and the other words."""

    def __init__(self, flags: list[Given], words: list[str]) -> None:
        self.flags = flags
        self.words = words

    def has(self, name: str) -> bool:
        return any(given.name == name for given in self.flags)

    def values(self, name: str) -> list[str]:
        return [value for given in self.flags if given.name == name for value in given.values]

    def value(self, name: str) -> str | None:
        """The value of the flag's last use."""
        values = self.values(name)
        return values[-1] if values else None

    def refuse_words(self, remedy: str = "See --help.") -> None:
        if self.words:
            raise UserError(f'"{self.words[0]}" is not expected.', remedy)

    def integer(self, name: str, least: int | None = 0) -> int | None:
        text = self.value(name)
        if text is None:
            return None
        try:
            number = int(text)
        except ValueError:
            raise UserError(f'-{name} needs a whole number, not "{text}".') from None
        if least is not None and not least <= number < 2**63:
            raise UserError(f"-{name} needs a number from {least} up, not {text}.")
        return number


class Command(NamedTuple):
    name: str
    usage: str
    summary: str
    example: str
    flags: Sequence[Flag] = ()

    def run(self, action: Callable[[Arguments], int], argv: Sequence[str] | None = None) -> int:
        """Parse the command line, call `action`, and turn every expected failure into a message."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # File names need not be UTF-8.
                stream.reconfigure(errors="surrogateescape" if stream.encoding == "utf-8" else "replace")
        try:
            arguments = self.parse(sys.argv[1:] if argv is None else argv)
            if arguments.has("help"):
                print(self.help())
                status = 0
            else:
                status = action(arguments)
            sys.stdout.flush()
        except UserError as error:
            print(error if error.where else f"{self.name}: {error}", file=sys.stderr)
            return 1
        except BrokenPipeError:
            # The reader has gone, as `head` does. Keep Python's last flush quiet.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except OSError as error:
            subject = f"{error.filename}: " if error.filename else ""
            print(f"{self.name}: {subject}{error.strerror or error}.", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
        return status

    def parse(self, argv: Sequence[str]) -> Arguments:
        flags: list[Given] = []
        words: list[str] = []
        rest = list(reversed(argv))
        while rest:
            word = rest.pop()
            if word == "--":
                words.extend(reversed(rest))
                break
            if _is_flag(word):
                flags.append(self._take_flag(word, rest))
            else:
                words.append(word)
        return Arguments(flags, words)

    def help(self) -> str:
        flags = [*self.flags, _HELP]
        labels = [", ".join(f"-{n}" for n in (f.name, *f.aliases)) + f" {f.values}" for f in flags]
        width = max(map(len, labels))
        lines = [f"  {label:<{width}}  {flag.help}" for label, flag in zip(labels, flags, strict=True)]
        example = [f"  {line}" for line in self.example.splitlines()]
        head = [f"Usage: {self.name} {self.usage}".rstrip(), "", self.summary, ""]
        return "\n".join([*head, "Options:", *lines, "", "Example:", *example])

    def _take_flag(self, word: str, rest: list[str]) -> Given:
        spelling, equals, attached = word.lstrip("-").partition("=")
        spelling, colon, letters = spelling.partition(":")
        flag = self._find(spelling.lower())
        if flag is None or (colon and not flag.takes_letters) or (equals and not flag.values):
            raise UserError(f'"{word}" is not a supported option.', f"`{self.name} --help` lists them.")
        if equals:
            rest.append(attached)
        values: list[str] = []
        for wanted in flag.values.split():
            if wanted.endswith("..."):
                while rest and not _is_flag(rest[-1]):
                    values.append(rest.pop())
            elif rest:
                values.append(rest.pop())
            else:
                raise UserError(f"-{flag.name} needs {flag.values}.", f"See `{self.name} --help`.")
        return Given(flag.name, values, letters)

    def _find(self, spelling: str) -> Flag | None:
        flags = [_HELP, *self.flags]
        exact = (flag for flag in flags if spelling == flag.name or spelling in flag.aliases)
        shortened = (flag for flag in flags if spelling and flag.name.startswith(spelling))
        return next(exact, None) or next(shortened, None)


_HELP = Flag("help", "show this text")


def _is_flag(word: str) -> bool:
    # A lone dash is stdin, and "-5" is a number.
    return word.startswith("-") and len(word) > 1 and not word[1].isdigit()


def warn(notice: Notice) -> None:
    print(notice._replace(problem=f"warning: {notice.problem}"), file=sys.stderr)
