"""Parses command lines as HTCondor's tools do, which argparse cannot.

Flags take one dash or two, may be shortened, and may carry letters after a colon (`-af:jr`).
No flag is silently ignored: each `Flag` declares which others it needs or excludes, and `Command.run`
refuses the rest by name. Every command also takes -help, -version and -debug.
"""

import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, combinations
from typing import NamedTuple

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.base.printable import printable


class Flag(NamedTuple):
    """A command's flag.

    An abbreviation picks the first flag that starts with it, so list common ones first.
    """

    name: str
    help: str
    # One word for each value, such as "EXPR". A last word ending in "..." takes all up to the next flag.
    values: str = ""
    aliases: tuple[str, ...] = ()
    takes_letters: bool = False
    # Flags with the same group exclude each other.
    group: str = ""
    # The flags or groups that cannot be given with this one. One side declaring it is enough.
    excludes: tuple[str, ...] = ()
    # This one is refused unless at least one of these flags is given too.
    needs: tuple[str, ...] = ()


class Given(NamedTuple):
    """One use of a flag."""

    name: str
    values: list[str]
    letters: str


class Arguments:
    """A parsed command line: the flags in order, and the other words."""

    def __init__(self, flags: list[Given], words: list[str], *, debug: bool = False) -> None:
        self.flags = flags
        self.words = words
        # The common -debug is kept out of `flags`, so that it changes nothing that a command does.
        self.debug = debug

    def has(self, name: str) -> bool:
        return any(given.name == name for given in self.flags)

    def values(self, name: str) -> list[str]:
        return [value for given in self.flags if given.name == name for value in given.values]

    def value(self, name: str) -> str | None:
        """Return the value of a flag that takes one, or None if the flag is not given."""
        values = list(dict.fromkeys(self.values(name)))
        if len(values) > 1:
            raise UserError(f'-{name} is given twice, as "{values[0]}" and "{values[1]}".', "Give it once.")
        return values[0] if values else None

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
    """A command's help text and flags, from which the reference and shell completion are generated."""

    name: str
    usage: str
    summary: str
    example: str
    flags: Sequence[Flag] = ()

    def entry_point(self, action: Callable[[Arguments], int]) -> Callable[..., int]:
        """Make a script's `main` of the action. It takes a list of words, by default the command line's."""
        return partial(self.run, action)

    def run(self, action: Callable[[Arguments], int], argv: Sequence[str] | None = None) -> int:
        """Parse the command line, call `action`, and turn every expected failure into a message."""
        # Imported objects are never freed, and scanning them at exit would take a tenth of a short command.
        gc.freeze()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # File names need not be UTF-8.
                stream.reconfigure(errors="surrogateescape" if stream.encoding == "utf-8" else "replace")
        try:
            if sys.stdout is None:
                raise UserError("standard output is closed.", "Send it to /dev/null instead.")
            arguments = self.parse(sys.argv[1:] if argv is None else argv)
            status = self._perform(action, arguments)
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

    def report(self, failures: Sequence[UserError]) -> int:
        """Print the failures that did not stop the command, and return its exit status."""
        for failure in failures:
            print(f"{self.name}: {failure}", file=sys.stderr)
        return 1 if failures else 0

    def _perform(self, action: Callable[[Arguments], int], arguments: Arguments) -> int:
        if arguments.debug:
            flags = (" ".join([f"-{given.name}", *map(repr, given.values)]) for given in arguments.flags)
            reading = " ".join([self.name, *flags, *map(repr, arguments.words)])
            print(f"{self.name}: debug: the command line reads as: {reading}", file=sys.stderr)
        if arguments.has("help"):
            print(self.help())
            return 0
        if arguments.has("version") and self._find("version") is _VERSION:
            if arguments.words or len(arguments.flags) > 1:
                raise UserError("-version goes with nothing else.", "Give it alone.")
            from pybatchd.terminal.version import version_lines

            print(version_lines())
            return 0
        self.check(arguments)
        return action(arguments)

    def check(self, arguments: Arguments) -> None:
        """Refuse a flag that another one excludes, or that lacks one that it needs."""
        given = [flag for flag in self.flags if arguments.has(flag.name)]
        for one, other in combinations(given, 2):
            if _excludes(one, other) or _excludes(other, one):
                raise UserError(f"-{one.name} and -{other.name} do not go together.", "Give one of them.")
        for flag in given:
            if flag.needs and not any(map(arguments.has, flag.needs)):
                raise UserError(
                    f"-{flag.name} needs -{' or -'.join(flag.needs)}.", f"See `{self.name} --help`."
                )

    def parse(self, argv: Sequence[str]) -> Arguments:
        flags: list[Given] = []
        words: list[str] = []
        unread = list(reversed(argv))
        while unread:
            word = unread.pop()
            if word == "--":
                words.extend(reversed(unread))
                break
            if _is_flag(word):
                flags.append(self._take_flag(word, unread))
            else:
                words.append(word)
        if self._find("debug") is not _DEBUG:
            return Arguments(flags, words)
        others = [given for given in flags if given.name != "debug"]
        return Arguments(others, words, debug=len(others) < len(flags))

    def help(self) -> str:
        flags = [*self.flags, *(flag for flag in (_DEBUG, _VERSION, _HELP) if self._find(flag.name) is flag)]
        labels = [", ".join(f"-{n}" for n in (f.name, *f.aliases)) + f" {f.values}" for f in flags]
        width = max(map(len, labels))
        lines = [f"  {label:<{width}}  {flag.help}" for label, flag in zip(labels, flags, strict=True)]
        example = [f"  {line}" for line in self.example.splitlines()]
        alias = f"condor_{self.name.removeprefix('py')}"
        name = alias if os.path.basename(sys.argv[0]) == alias else self.name
        head = [f"Usage: {name} {self.usage}".rstrip(), "", self.summary, ""]
        return "\n".join([*head, "Options:", *lines, "", "Example:", *example])

    def _take_flag(self, word: str, unread: list[str]) -> Given:
        spelling, equals, attached = word.lstrip("-").partition("=")
        spelling, colon, letters = spelling.partition(":")
        flag = self._find(spelling.lower())
        if flag is None or (colon and not flag.takes_letters) or (equals and not flag.values):
            raise UserError(f'"{word}" is not a supported option.', f"`{self.name} --help` lists them.")
        if equals:
            unread.append(attached)
        values: list[str] = []
        for wanted in flag.values.split():
            if wanted.endswith("..."):
                while unread and not _is_flag(unread[-1]):
                    values.append(unread.pop())
            elif unread:
                values.append(unread.pop())
            else:
                raise UserError(f"-{flag.name} needs {flag.values}.", f"See `{self.name} --help`.")
        return Given(flag.name, values, letters)

    def _find(self, spelling: str) -> Flag | None:
        flags = [_HELP, *self.flags, _DEBUG]
        # -version cannot be shortened, or `pyrm -v 12` would be about the version.
        exact = (flag for flag in (*flags, _VERSION) if spelling == flag.name or spelling in flag.aliases)
        by_name = (flag for flag in flags if flag.name.startswith(spelling))
        by_alias = (flag for flag in flags if any(alias.startswith(spelling) for alias in flag.aliases))
        return next(chain(exact, by_name, by_alias), None) if spelling else None


_HELP = Flag("help", "show this text")
_VERSION = Flag("version", "print the version")
_DEBUG = Flag("debug", "print on stderr how the command line was parsed", takes_letters=True)


def _excludes(one: Flag, other: Flag) -> bool:
    return other.name in one.excludes or (other.group != "" and other.group in (one.group, *one.excludes))


def _is_flag(word: str) -> bool:
    # A lone dash is stdin, and "-5" is a number.
    return word.startswith("-") and len(word) > 1 and not word[1].isdigit()


def say(command: str, text: str) -> None:
    """Print one line on stderr. The text may quote a user's."""
    print(f"{command}: {printable(text)}", file=sys.stderr, flush=True)


def warn(notice: Notice) -> None:
    print(notice._replace(problem=f"warning: {notice.problem}"), file=sys.stderr)
