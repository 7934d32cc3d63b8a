"""The kinds of value that submit keywords take. Each reader raises UserError on any other text."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from pybatchd.common.base.durations import DURATION_FORMS, parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.base.splitting import split_arguments, split_environment, split_old_arguments
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.classad import Attribute, ParseError, attribute_from, evaluate, parse_line_form
from pybatchd.common.classad.values import MAX_INTEGER
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.environment import split_delimited_environment
from pybatchd.common.job.files import split_file_list
from pybatchd.common.job.notification import NotifyWhen

KB = 1024
MB = KB * KB
CURLY_QUOTES = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
STRAIGHTEN = """Replace the curly quotes with straight ones (" or ')."""
NO_BREAK_SPACE = "\u00a0"
RETYPE_SPACES = "The line has no-break spaces, as text pasted from a web page does. Type them again."
# A queue item is one string. A row that was read as cells has this between them, as in HTCondor.
UNIT_SEPARATOR = "\x1f"
OWN_LINE = "A comment needs a line of its own."

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_LITERAL = re.compile(r'(0|[1-9][0-9]{0,17})|"([^"\\]*)"')
_SIZE = re.compile(r"\+?(?=\.?[0-9])([0-9]{0,18})(?:\.([0-9]{0,3})[0-9]*)?\s*(?:([kmgt])(?:i?b|i)?)?", re.I)
_NUMBER_WITH_WORD = re.compile(r"[0-9.]+\s*([A-Za-z][A-Za-z ]*)")
_QUOTED = re.compile(r'"((?>(?:[^"]++|"")*))"')
_DOT_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_SHORT_CLOCK = re.compile(r"[0-9]+:[0-9]+")
_LIMIT = re.compile(r"[a-z_]\w*(?:\.[a-z_]\w*)?(?::(.*))?", re.ASCII)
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
    # The parser knows yes and no. As a whole value, on and off cannot be meant as attributes either.
    return boolean(value) if value.lower() in ("on", "off") else _parsed(value)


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
    """Evaluate a constant such as `2 * 60`. Anything but a number or a boolean gives None."""
    if _INTEGER.fullmatch(value):
        return int(value)
    try:
        result = evaluate(_parsed(value))
    except UserError:
        return None
    return result if isinstance(result, (int, float)) and math.isfinite(result) else None


def boolean(value: str) -> bool:
    truth = parse_truth(value)
    number = constant(value) if truth is None else truth
    if number is None:
        raise UserError("This is neither true nor false.", _remedy(value, "Write true or false."))
    return bool(number)


def integer(value: str) -> int:
    number = constant(value)
    if number is None or abs(number) > MAX_INTEGER or number % 1:
        raise UserError("This is not a whole number.", _remedy(value, "Write a number such as 5, or 2 * 60."))
    return int(number)


def seconds(value: str) -> Attribute:
    """Parse a time such as `90`, `2h` or `00:30:00` into whole seconds, or else an expression."""
    if (duration := parse_duration(unquoted(value))) is not None:
        return math.ceil(duration)
    if _SHORT_CLOCK.fullmatch(value):
        raise UserError("This could be hours and minutes, or minutes and seconds.", DURATION_FORMS)
    try:
        attribute = expression(value)
    except UserError:
        if not re.fullmatch(r"[0-9][\w .,:#-]*", value):
            raise
        attribute = value
    if isinstance(attribute, (bool, str)) or (isinstance(attribute, (int, float)) and attribute < 0):
        raise UserError("This is not a length of time.", _remedy(value, DURATION_FORMS))
    return attribute


def fixed_seconds(value: str) -> int:
    duration = seconds(value)
    return duration if isinstance(duration, int) else integer(value)


def unix_time(value: str) -> Attribute:
    """Parse a Unix time or an expression. A duration is refused, since it would mean a day in 1970."""
    if not value.isdigit() and (duration := parse_duration(value)) and not value.replace(".", "").isdigit():
        remedy = f"To start that long after the submit, write QDate + {math.ceil(duration)}."
        raise UserError("This is a length of time or a time of day, and not a Unix time.", remedy)
    if re.fullmatch(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}.*", value):
        raise UserError("This is a date, and not a Unix time.", f'Write int(absTime("{value}")).')
    attribute = expression(value)
    if isinstance(attribute, (bool, float, str)) or (isinstance(attribute, int) and attribute < 0):
        raise UserError("This is not a Unix time.", "Write a whole number from 0 up, or an expression.")
    return attribute


def amount(value: str) -> Attribute:
    """Parse a number from 0 up, or an expression that may give one."""
    attribute = expression(value)
    if isinstance(attribute, (bool, str)):
        raise UserError("This is not a number.", "Write a number, without quotes.")
    if isinstance(attribute, (int, float)) and attribute < 0:
        raise UserError("An amount cannot be negative.", "Write a number from 0 up.")
    return attribute


@lru_cache(maxsize=256)
def size(value: str, unit: int) -> Attribute:
    """Parse a size such as `1.5 GB` and round it up to whole units, or else parse an expression."""
    if _DOT_OR_THOUSANDS.fullmatch(value):
        raise UserError("The dot could mark decimals or thousands.", "Leave it out, or add a unit.")
    if found := _SIZE.fullmatch(unquoted(value)):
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
    if re.fullmatch(r"[0-9][0-9.]*,[0-9,.]+\s*[A-Za-z]*", value):
        raise UserError("A size cannot have a comma.", "Write a dot for decimals, and no mark for thousands.")
    return amount(value)


def megabytes(value: str) -> Attribute:
    return size(value, MB)


def kilobytes(value: str) -> Attribute:
    return size(value, KB)


def byte_limit(value: str) -> Attribute:
    """Parse a size in bytes, or -1 for no limit."""
    return -1 if value.lower() in ("-1", "unlimited") else size(value, 1)


def transfer_limit(value: str) -> Attribute:
    """Parse a size in MB. A negative number means no limit."""
    return integer(value) if _INTEGER.fullmatch(value) else megabytes(value)


def signal_number(value: str) -> int:
    name = signal_name(unquoted(value))
    return next(int(number) for number, each in _SIGNAL_NAMES.items() if each == name)


def signal_name(value: str) -> str:
    """Parse a signal's name or number. Numbers are Linux's on every host, so files are portable."""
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
    return int(NotifyWhen[choice(value, *NotifyWhen.__members__)])


def arguments(value: str) -> tuple[str, str]:
    """Return the attribute for this syntax of arguments, `Arguments` or `Args`, and its value."""
    if value.startswith('"'):
        inner = _inside_double_quotes(value)
        return "Arguments", join_arguments(split_arguments(inner))
    if '"' in value.replace('\\"', ""):
        raise UserError(
            "A double quote stands in the middle of the arguments.",
            """To group words, write: arguments = "one 'two words'". For a literal quote, write \\".""",
        )
    return "Args", " ".join(split_old_arguments(value.replace('\\"', '"')))


def new_arguments(old: str) -> str:
    """Convert a value of `Args` to the syntax of `Arguments`."""
    return join_arguments(split_old_arguments(old))


def file_list(value: str) -> str:
    return ",".join(split_file_list(unquoted(value)))


def limit_list(value: str) -> str:
    limits = sorted(unquoted(value).lower().replace(",", " ").split())
    for limit in limits:
        found = _LIMIT.fullmatch(limit)
        remedy = "Write names of letters, digits and _, each with an optional count: solver, db:2."
        if not found:
            raise UserError(f'"{limit}" cannot be the name of a limit.', remedy)
        if found[1] is not None and not re.fullmatch(r"(?=.*[1-9])[0-9]*\.?[0-9]*", found[1]):
            raise UserError(f'The count in "{limit}" is not a number above zero.', remedy)
    return ",".join(limits)


def environment(value: str, old_separator: str = ";") -> dict[str, str]:
    if value.startswith('"'):
        return split_environment(_inside_double_quotes(value))
    return split_delimited_environment(value, old_separator)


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
