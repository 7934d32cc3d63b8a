"""`$INT()`, `$CHOICE()`, `$Fnx()` and the other macro functions."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from pybatchd.common import classad
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.macros import limits
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.macros.references import Reference, split_outside_brackets

if TYPE_CHECKING:
    from pybatchd.common.macros.expansion import Expansion

_FORMAT = re.compile(
    r"((?>(?:[^%]|%%)*))%([-+ #0]*+)(\d{0,9})(?:\.(\d{0,9}))?(?:hh?|ll?|L)?([a-zA-Z])((?>(?:[^%]|%%)*))",
    re.ASCII,
)
_MEASURED_STEPS = 10**12
_PARSED_CHARS_PER_STEP = 4
_WHOLE_NUMBER = re.compile(r"\s*[-+]?\d{1,18}\s*", re.ASCII)
_DECIMAL = re.compile(r"\s*[-+]?\d{1,18}\.\d*\s*", re.ASCII)


def call(reference: Reference, expansion: Expansion) -> str:
    try:
        if reference.function.startswith("F"):
            return _file_parts(reference.function[1:].lower(), reference.body, expansion)
        # This budget is too large to run out. It only measures the work.
        with EvalBudget(_MEASURED_STEPS) as budget:
            text = _FUNCTIONS[reference.function](reference.body, expansion)
        expansion.count(int(_MEASURED_STEPS - budget.steps_left) // limits.STEPS_PER_REFERENCE)
        return text
    except _BadCall as error:
        problem, remedy = error.args
        raise UserError(f"{excerpt(str(reference))}: {problem}", remedy) from None


class _BadCall(Exception):
    """A function was called wrongly. The arguments are the problem and its remedy."""


def _operand(word: str, expansion: Expansion) -> str:
    """Return the value of the macro of that name, or the word itself if there is no such macro."""
    word = expansion.text(word)
    value = expansion.value(word)
    return word if value is None else value


def _value_of(text: str) -> classad.Value:
    if EvalBudget.in_force:
        EvalBudget.in_force.steps_left -= len(text) // _PARSED_CHARS_PER_STEP
    return classad.evaluate(classad.parse_line_form(text))


def _evaluate(text: str) -> object:
    """Return the value of a ClassAd expression, or None if it does not parse."""
    try:
        return _value_of(text)
    except classad.ParseError:
        return None


def _number(word: str, expansion: Expansion) -> int | float:
    if "(" in word:
        raise _BadCall(
            "brackets and macro references cannot stand here.",
            "Put the expression in a macro of its own, and give that macro's bare name.",
        )
    text = _operand(word, expansion)
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    value = float(text) if _DECIMAL.fullmatch(text) else _evaluate(text)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise _BadCall(
            f'"{excerpt(text)}" is not a number.',
            "Give a number, or the name of a macro that holds a number or arithmetic.",
        )
    return value


def _formatted(layout: str, value: int | float | str, letters: str) -> str:
    match = _FORMAT.fullmatch(layout)
    if not match or match[5] not in letters:
        raise _BadCall(
            f'"{excerpt(layout)}" is not a format for this function.',
            f"Use exactly one of {', '.join('%' + letter for letter in letters)}.",
        )
    before, flags, width, precision, letter, after = match.groups()
    if max(int(width or 0), int(precision or 0)) > limits.MAX_FORMAT_WIDTH:
        raise _BadCall(f"the format is wider than the limit of {limits.MAX_FORMAT_WIDTH}.", "Narrow it.")
    if isinstance(value, int) and value < 0 and letter in "uoxX":
        value %= 2**64 if "l" in layout[match.end(1) : match.start(5)] else 2**32
    if isinstance(value, int) and letter == "o" and "#" in flags:
        # C marks octal with a leading zero, where Python writes "0o".
        flags, precision = flags.replace("#", ""), str(len(f"{value:o}") + bool(value))
    dot = "" if precision is None else f".{precision}"
    return f"{before}%{flags}{width}{dot}{letter}{after}" % value


def _int(body: str, expansion: Expansion) -> str:
    word, *layout = split_outside_brackets(body, ",", 1)
    value = int(_number(word, expansion))
    return _formatted(layout[0], value, "diuoxX") if layout else str(value)


def _real(body: str, expansion: Expansion) -> str:
    word, *layout = split_outside_brackets(body, ",", 1)
    value = float(_number(word, expansion))
    if not layout:
        return f"{value:.16G}"
    text = _formatted(layout[0], value, "feEgG")
    # HTCondor keeps a formatted real from looking like an integer, even under %.0f.
    return text if "." in text else f"{text}.0"


def _string(body: str, expansion: Expansion) -> str:
    word, *layout = split_outside_brackets(body, ",", 1)
    text = _operand(word, expansion)
    value = _evaluate(text)
    text = value if isinstance(value, str) else text
    return _formatted(layout[0], text, "s") if layout else text


def _eval(body: str, expansion: Expansion) -> str:
    text = _operand(body, expansion)
    try:
        value = _value_of(text)
    except classad.ParseError as error:
        raise _BadCall(
            f'"{excerpt(text)}" is not an expression: {error.problem}', "Put text in double quotes."
        ) from None
    if isinstance(value, float) and value and math.isfinite(value):
        return f"{value:.15E}"
    return value if isinstance(value, str) else classad.unparse(value)


def _substr(body: str, expansion: Expansion) -> str:
    name, *bounds = split_outside_brackets(body, ",", 2)
    if not bounds:
        raise _BadCall("the start is missing.", "Write $SUBSTR(NAME,start) or $SUBSTR(NAME,start,length).")
    start, *length = [int(_number(bound.strip(BLANKS), expansion)) for bound in bounds]
    text = (expansion.value(name.strip(BLANKS)) or "")[start:]
    return text[: length[0]] if length else text


def _items(text: str) -> list[str]:
    return [item for piece in split_outside_brackets(text, ",") if (item := piece.strip(BLANKS))]


def _choice(body: str, expansion: Expansion) -> str:
    words = _items(body)
    if len(words) < 2:
        raise _BadCall("the list is missing.", "Write $CHOICE(index, a, b, c) or $CHOICE(index, LIST).")
    index = int(_number(words[0], expansion))
    if len(words) > 2:
        return expansion.text(_item_at(index, words[1:]))
    listed = expansion.value(words[1])
    if listed is None:
        raise _BadCall(f'no macro is named "{words[1]}".', "Define it as a list, with commas between items.")
    return _item_at(index, _items(listed))


def _item_at(index: int, items: list[str]) -> str:
    if not 0 <= index < len(items):
        raise _BadCall(f"a list of {len(items)} has no item {index}.", "Items count from 0.")
    return items[index]


def _random_below(bound: int, expansion: Expansion) -> int:
    import random

    expansion.trace.random = True
    if not expansion.table.seed:
        return random.randrange(bound)
    chance = random.Random(expansion.table.seed)
    expansion.table.seed = str(chance.getrandbits(128))
    return chance.randrange(bound)


def _random_choice(body: str, expansion: Expansion) -> str:
    items = _items(body)
    items = _items(_operand(items[0], expansion)) if len(items) == 1 else list(map(expansion.text, items))
    if not items:
        raise _BadCall("there is nothing to choose from.", "Write $RANDOM_CHOICE(a, b, c).")
    return items[_random_below(len(items), expansion)]


def _random_integer(body: str, expansion: Expansion) -> str:
    words = _items(body)
    if len(words) not in (2, 3) or not all(map(_WHOLE_NUMBER.fullmatch, words)):
        raise _BadCall("two or three whole numbers are needed.", "Write $RANDOM_INTEGER(least, most, step).")
    least, most, step = map(int, [*words, "1"][:3])
    if least > most or step < 1:
        raise _BadCall("the range is empty.", "Put the smaller number first, and use a step of 1 or more.")
    return str(least + step * _random_below((most - least) // step + 1, expansion))


def _path(word: str, expansion: Expansion) -> str:
    path = _operand(word, expansion)
    quoted = len(path) > 1 and path[0] == path[-1] and path[0] in "\"'"
    return path[1:-1] if quoted else path


def _split_path(path: str) -> tuple[str, str]:
    """Split a path into the folder, with its last separator, and the file name."""
    name = os.path.basename(path)
    return path[: len(path) - len(name)], name


def _basename(body: str, expansion: Expansion) -> str:
    word, *suffix = split_outside_brackets(body, ",", 1)
    name = _split_path(_path(word, expansion))[1]
    ending = expansion.text("".join(suffix)).strip(BLANKS)
    return name[: -len(ending)] if ending and name.lower().endswith(ending.lower()) else name


def _dirname(body: str, expansion: Expansion) -> str:
    return _split_path(_path(body, expansion))[0]


def _file_parts(letters: str, word: str, expansion: Expansion) -> str:
    path = _path(word, expansion)
    if "f" in letters and path:
        path = os.path.join(expansion.table.cwd or os.getcwd(), path.removeprefix("./"))
    if "u" in letters:
        path = path.replace("\\", "/")
    if any(letter in letters for letter in "pdnx"):
        path = _chosen_parts(letters, path)
    if "w" in letters:
        path = path.replace("/", "\\")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + path + quote


def _chosen_parts(letters: str, path: str) -> str:
    folder, name = _split_path(path)
    dot = name.rfind(".")
    stem, extension = (name[:dot], name[dot:]) if dot > 0 else (name, "")
    if "d" in letters:
        folder = "".join(re.findall(r"[^/\\]*[/\\]", folder)[-letters.count("d") :])
    elif "p" not in letters:
        folder = ""
    if "n" in letters:
        return folder + (name if "x" in letters else stem)
    if "x" not in letters:
        return folder[:-1] if "b" in letters else folder
    if "p" in letters or "d" in letters:
        return folder + name
    return extension[1:] if "b" in letters else extension


_FUNCTIONS: dict[str, Callable[[str, Expansion], str]] = {
    "BASENAME": _basename,
    "CHOICE": _choice,
    "DIRNAME": _dirname,
    "EVAL": _eval,
    "INT": _int,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": _real,
    "STRING": _string,
    "SUBSTR": _substr,
}
