"""The kinds of value that submit keywords take. Each reader raises UserError on any other text."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from pybatchd.common.classad import Attribute, ParseError, attribute_from, evaluate, parse_line_form
from pybatchd.common.classad.values import MAX_INTEGER
from pybatchd.common.errors import UserError
from pybatchd.common.job.arguments import join_arguments, split_arguments, split_old_arguments
from pybatchd.common.job.environment import split_environment, split_old_environment
from pybatchd.common.job.notification import When

KB = 1024
MB = KB * KB
CURLY_QUOTES = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
STRAIGHTEN = """Replace the curly quotes with straight ones (" or ')."""
NO_BREAK_SPACE = "\u00a0"
RETYPE_SPACES = "The line has no-break spaces, as text pasted from a web page does. Type them again."
OWN_LINE = "A comment needs a line of its own."
# HTCondor's booleans are only true and false.
PLAIN_TRUTHS = {"yes": True, "on": True, "no": False, "off": False}

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_LITERAL = re.compile(r'(0|[1-9][0-9]{0,17})|"([^"\\]*)"')
_SIZE = re.compile(r"\+?(?=\.?[0-9])([0-9]{0,18})(?:\.([0-9]{0,3})[0-9]*)?\s*(?:([kmgt])(?:i?b|i)?)?", re.I)
_NUMBER_WITH_WORD = re.compile(r"[0-9.]+\s*([A-Za-z][A-Za-z ]*)")
_QUOTED = re.compile(r'"((?>(?:[^"]++|"")*))"')
_COMMENT = re.compile(r"\s#")
_LINUX_SIGNALS = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
    STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""
_SIGNAL_NAMES = {str(number): f"SIG{name}" for number, name in enumerate(_LINUX_SIGNALS.split(), 1)}


def text(value: str) -> str:
    return value


def unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def expression(value: str) -> Attribute:
    if literal := _LITERAL.fullmatch(value):
        return int(literal[1]) if literal[1] else literal[2]
    return _parsed(value)


@lru_cache(maxsize=1024)
def _parsed(value: str) -> Attribute:
    try:
        return attribute_from(parse_line_form(value))
    except ParseError as error:
        problem, _, hint = error.problem.rstrip(".").partition("; ")
        usual = 'Check its brackets and operators. Text needs quotes, as in "two words".'
        remedy = f"{hint[0].upper()}{hint[1:]}." if hint else usual
        raise UserError(f"The expression does not parse: {problem}.", remedy) from None


def constant(value: str) -> int | float | None:
    """The number or boolean that the text stands for on its own, as in `2 * 60`."""
    if _INTEGER.fullmatch(value):
        return int(value)
    try:
        result = evaluate(_parsed(value))
    except UserError:
        return None
    return result if isinstance(result, (int, float)) and math.isfinite(result) else None


def boolean(value: str) -> bool:
    truth = PLAIN_TRUTHS.get(value.lower())
    number = constant(value) if truth is None else truth
    if number is None:
        raise UserError("This is neither true nor false.", _remedy(value, "Write true or false."))
    return bool(number)


def integer(value: str) -> int:
    number = constant(value)
    if number is None or abs(number) > MAX_INTEGER:
        raise UserError("This is not a whole number.", _remedy(value, "Write a number such as 5, or 2 * 60."))
    return int(number)


def seconds(value: str) -> Attribute:
    """An expression that, if it is a plain value, is a whole number from 0 up."""
    attribute = expression(value)
    if isinstance(attribute, (bool, float, str)) or (isinstance(attribute, int) and attribute < 0):
        raise UserError(
            "This is not a number of seconds.", "Write a whole number from 0 up, or an expression."
        )
    return attribute


def size(value: str, unit: int) -> Attribute:
    """A size such as `1.5 GB`, rounded up to whole units, or else an expression."""
    if found := _SIZE.fullmatch(value):
        thousandths = int(found[1] or 0) * 1000 + int((found[2] or "").ljust(3, "0"))
        scale: int = KB ** ("kmgt".index(found[3].lower()) + 1) if found[3] else unit
        units = (thousandths * scale // 1000 + unit - 1) // unit
        if units > MAX_INTEGER:
            raise UserError("This size is too large.", "Check the number and its unit.")
        return units
    if value.startswith("-") and _SIZE.fullmatch(value[1:]):
        raise UserError("A size cannot be negative.", "Write a size such as 4G.")
    if unknown := _NUMBER_WITH_WORD.fullmatch(value):
        raise UserError(f'"{unknown[1]}" is an unknown unit.', "Use K, M, G or T, as in 4G.")
    return expression(value)


def megabytes(value: str) -> Attribute:
    return size(value, MB)


def kilobytes(value: str) -> Attribute:
    return size(value, KB)


def signal_name(value: str) -> str:
    """Numbers are Linux's on every host, so that a submit file means one thing."""
    name = _SIGNAL_NAMES.get(value) or value.upper()
    if name not in _SIGNAL_NAMES.values():
        raise UserError(
            "There is no such signal.", _remedy(value, "Write a name such as SIGTERM, or a number.")
        )
    return name


def choice(value: str, *choices: str) -> str:
    if value.upper() not in choices:
        raise UserError(
            "This is not one of the choices.", _remedy(value, f"Write one of {', '.join(choices)}.")
        )
    return value.upper()


def notification(value: str) -> int:
    return int(When[choice(value, *When.__members__)])


def arguments(value: str) -> tuple[str, str]:
    """The attribute that holds this syntax of arguments, and its value."""
    if value.startswith('"'):
        inner = _inside_double_quotes(value)
        return "Arguments", join_arguments(split_arguments(inner))
    if '"' in value.replace('\\"', ""):
        raise UserError(
            "A double quote stands in the middle of the arguments.",
            """To group words, write: arguments = "one 'two words'". For a literal quote, write \\".""",
        )
    return "Args", " ".join(split_old_arguments(value.replace('\\"', '"')))


def environment(value: str, old_separator: str = ";") -> dict[str, str]:
    if value.startswith('"'):
        return split_environment(_inside_double_quotes(value))
    # A leading bar announces the separator that HTCondor uses on Windows.
    return split_old_environment(value, "|" if value.startswith("|") else old_separator)


def _inside_double_quotes(value: str) -> str:
    quoted = _QUOTED.match(value)
    if quoted is None:
        raise UserError("The double quote is never closed.", _remedy(value, 'End the line with ".'))
    if quoted.end() < len(value):
        raise UserError(
            "Text follows the closing double quote.",
            _remedy(value, """Put one pair around all of it, group with ', and write "" for a literal "."""),
        )
    return quoted[1].replace('""', '"')


def _remedy(value: str, usual: str) -> str:
    if CURLY_QUOTES.search(value):
        return STRAIGHTEN
    return OWN_LINE if _COMMENT.search(value) else usual
