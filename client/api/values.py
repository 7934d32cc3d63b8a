"""Converts Python values to the submit language. Each value reaches the job unchanged, or is refused."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsFloat

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad.literals import quote_line_form, real_text
from pybatchd.common.macros import literal
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.submit import values
from pybatchd.common.submit.job_builder import is_custom
from pybatchd.common.submit.keywords import BY_SPELLING

Word = str | SupportsFloat | os.PathLike[str]


class Clusters(Protocol):
    """A `Submission`, which `after` and `after_any` take."""

    @property
    def clusters(self) -> Mapping[int, int]: ...


Value = Word | Clusters | Sequence[Word | Clusters] | Mapping[str, Word]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_FILE_LISTS = ("transfer_input_files", "transfer_output_files", "transfer_checkpoint_files")
_PATHS = ("input", "output", "error", "log", "executable", "initialdir")
_QUOTED_WORDS = "Give it in the list `arguments` or the dict `environment`, which take any text."


class Raw(str):
    """Text in the submit language, with its macros and quoting: `Raw("out.$(Process)")`."""

    __slots__ = ()


def plain(value: Any) -> Any:
    """Return Python's own number, text or list for one of NumPy's, and any other value unchanged."""
    if type(value).__module__.partition(".")[0] != "numpy" or not hasattr(value, "dtype"):
        return value
    if value.ndim:
        return list(map(plain, value))
    # As text, a 32-bit 0.1 stays 0.1. A date stays NumPy's, which would turn it into a bare number.
    if value.dtype.kind == "f":
        return float(str(value))
    return value if value.dtype.kind in "mM" else value.item()


def whole_number(name: str, value: object, meaning: str) -> int:
    """Return an argument that must be 0 or more. `meaning` completes the error, as in "a limit"."""
    if type(number := plain(value)) is not int or number < 0:
        raise UserError(f"{name}={number!r:.80} is not {meaning}.", "Give a whole number from 0 up.")
    return number


def checked_limit(limit: int | None) -> int | None:
    return None if limit is None else whole_number("limit", limit, "a limit")


def macro_name(name: str) -> str:
    # An item's names need not be text, as when they come from a table without a header.
    macro = f"MY.{name[1:]}" if str(name).startswith("+") else name
    if not (isinstance(macro, str) and _NAME.fullmatch(macro)):
        raise UserError(f"{name!r} cannot be a keyword.", "Use letters, digits and _, or +Name.")
    return macro


def keyword_of(name: str) -> str:
    """Return the usual spelling of a submit keyword, or "" for any other name."""
    keyword = BY_SPELLING.get(name.lower())
    return keyword.name if keyword else ""


def submit_text(name: str, value: Value) -> str:
    """Return the text that follows `name =` in a submit description."""
    if isinstance(value, Raw):
        return value
    try:
        return _text(name, plain(value))
    except UserError as error:
        raise UserError(f"{name}={excerpt(repr(value))}: {error.problem}", error.remedy) from None


def _text(name: str, value: Value) -> str:
    keyword = keyword_of(name)
    if keyword == "arguments":
        return _in_quotes([_escaped(word) for word in _as_list(value)])
    if keyword == "environment":
        return _in_quotes(_variables(value))
    if keyword in ("after", "after_any"):
        return _awaited(value)
    if keyword in _FILE_LISTS:
        return _file_list(keyword, [value] if isinstance(value, str | os.PathLike) else _as_list(value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(int(value)) if isinstance(value, int) else real_text(float(value))
    text = _word(value)
    if name.lower().startswith("my."):
        return _escaped(_string_literal(text))
    if keyword == "shell":
        return _escaped(text)
    _check_line(text)
    if not (keyword or is_custom(name.lower())) and ('"' in text or "'" in text):
        raise UserError("a macro is pasted into other lines, which would read its quotes.", _QUOTED_WORDS)
    drops_quotes = keyword in _PATHS or (keyword and BY_SPELLING[keyword.lower()].read is values.unquoted)
    return _escaped(f'"{text}"' if drops_quotes else text)


def _awaited(value: Any) -> str:
    """Return the ids of submissions, jobs and clusters as a list. The submit rules check each id."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        value = [value]
    ids = (name for each in value for name in getattr(each, "clusters", [getattr(each, "id", each)]))
    text = ",".join(map(_escaped, ids))
    _check_line(text)
    return text or "none"


def _word(value: object) -> str:
    word = os.fspath(value) if isinstance(value, os.PathLike) else plain(value)
    if not isinstance(word, str | int | float):
        raise UserError(f"a {type(word).__name__} does not go here.", "Give text, a number or a path.")
    return word if isinstance(word, str) else str(word)


def _escaped(value: object) -> str:
    text = _word(value)
    if isinstance(text, Raw):
        return text
    if "\0" in text:
        raise UserError("no job can be given a NUL character.", "Put the data in a file.")
    if "$$(" in text:
        raise UserError('"$$(" would be filled in from the machine.', "If that is meant, use pybatchd.Raw.")
    return literal(text)


def _as_list(value: Value) -> Sequence[object]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise UserError("this takes a list.", 'Write ["one", "two words"].')
    return value


def _variables(value: Value) -> list[str]:
    if not isinstance(value, Mapping):
        raise UserError("this takes a dict.", 'Write {"NAME": "value"}.')
    if not all(isinstance(name, str) and name and "=" not in name for name in value):
        raise UserError("a variable's name is text, and has no equals sign.")
    return [f"{_escaped(name)}={_escaped(text)}" for name, text in value.items()]


def _in_quotes(words: list[str]) -> str:
    """Quote each word, so that it stays one word whatever a Raw macro in it expands to."""
    quoted = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    return '"' + quoted.replace('"', '""') + '"'


def _file_list(keyword: str, files: Sequence[object]) -> str:
    names = list(map(_word, files))
    for name in names:
        _check_line(name)
        if "," in name and not isinstance(name, Raw):
            raise UserError("a comma would split the file's name.", "Give a list, of names without commas.")
    text = ",".join(map(_escaped, names))
    return text if BY_SPELLING[keyword].read is values.text else f'"{text}"'


def _check_line(text: str) -> None:
    if "\n" in text or "\r" in text:
        raise UserError("this cannot have a line break.", _QUOTED_WORDS)
    if text != text.strip(BLANKS):
        raise UserError("white space at either end would be lost.", _QUOTED_WORDS)


def _string_literal(text: str) -> str:
    literal = quote_line_form(text)
    try:
        is_exact = values.expression(literal) == text
    except UserError:
        is_exact = False
    if not is_exact:
        raise UserError("a submit file has no way to write this string.", _QUOTED_WORDS)
    return literal
