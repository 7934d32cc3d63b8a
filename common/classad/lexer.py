"""Cuts an expression into tokens."""

from __future__ import annotations

import re
from typing import NamedTuple

from pybatchd.common.classad.limits import MAX_TEXT_LENGTH, MAX_TOKENS
from pybatchd.common.classad.literals import NAMED_ESCAPES, from_bytes, to_bytes
from pybatchd.common.classad.values import ParseError


class Token(NamedTuple):
    """`kind` is name, constant, integer, real, string or end; for an operator it is the operator."""

    kind: str
    text: str
    offset: int


CONSTANT_WORDS = frozenset({"true", "false", "undefined", "error"})
OPERATOR_WORDS = {"is": "=?=", "isnt": "=!="}

_GRAMMAR = r"""
    (?P<space>\s+|//[^\n]*|/\*.*?\*/)
  | (?P<word>[A-Za-z_]\w*)
  | (?P<real>\d*\.\d+(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)
  | (?P<integer>\d+)
  | (?P<operator>=\?=|=!=|>>>|<<|>>|[<>=!]=|&&|\|\||\?:|/(?!\*)|[-+*%<>=!~&|^?:;,.()\[\]{}])
  | (?P<name>'[^'\\]*(?:\\.[^'\\]*)*')
  | (?P<string>STRING)
  | (?P<stray>.)
"""
_FLAGS = re.VERBOSE | re.DOTALL | re.ASCII
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# A quote after a backslash ends the string only at the end of the line, as in "C:\data\".
_LINE_FORM_STRING = r'"[^"]*(?:(?<=\\)"(?!\s*\Z)[^"]*)*(?:(?<!\\)"|"(?=\s*\Z))'
_TOKEN = re.compile(_GRAMMAR.replace("STRING", _STRING), _FLAGS)
_LINE_FORM_TOKEN = re.compile(_GRAMMAR.replace("STRING", _LINE_FORM_STRING), _FLAGS)
_ESCAPE = re.compile(r"((?:\\(?:[0-3][0-7]{2}|[0-7]{1,2}))+)|\\(.)", re.DOTALL)
_NUMBER_SUFFIX = re.compile(r"[\w.]{1,20}")

_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb"
_STRAY_PROBLEMS = {
    '"': 'this string has no closing "',
    "'": "this quoted name has no closing '",
    "/": "this comment has no closing */",
    "#": "# does not start a comment inside an expression; put the comment on a line of its own",
    "$": "unexpected $; a macro here was not expanded",
} | {mark: f'{mark} is a curly quote; use a straight quote (")' for mark in _CURLY_QUOTES}


def tokenize(text: str, line_form: bool) -> list[Token]:
    if len(text) > MAX_TEXT_LENGTH:
        raise ParseError(f"the expression is longer than {MAX_TEXT_LENGTH:,} characters", MAX_TEXT_LENGTH)
    tokens: list[Token] = []
    for match in (_LINE_FORM_TOKEN if line_form else _TOKEN).finditer(text):
        if match.lastgroup != "space":
            if len(tokens) == MAX_TOKENS:
                raise ParseError(f"the expression has more than {MAX_TOKENS:,} tokens", match.start())
            tokens.append(_token(match, line_form))
    tokens.append(Token("end", "", len(text)))
    return tokens


def _token(match: re.Match[str], line_form: bool) -> Token:
    kind, text, offset = str(match.lastgroup), match[0], match.start()
    if kind == "operator":
        kind = text
    elif kind == "word":
        word = text.lower()
        kind = "constant" if word in CONSTANT_WORDS else OPERATOR_WORDS.get(word, "name")
    elif kind == "string" and line_form:
        text = text[1:-1].replace('\\"', '"')
    elif kind in ("string", "name"):
        text = _unescape(text[1:-1], offset)
    elif kind == "stray":
        raise ParseError(_STRAY_PROBLEMS.get(text, f"unexpected character {text!r}"), offset)
    elif suffix := _NUMBER_SUFFIX.match(match.string, match.end()):
        _refuse_number_suffix(text, suffix[0], offset)
    return Token(kind, text, offset)


def _refuse_number_suffix(number: str, suffix: str, offset: int) -> None:
    if suffix.lower() not in OPERATOR_WORDS:
        raise ParseError(
            f"{number[:30]}{suffix} is not a number; write plain digits without a unit, or quote a string",
            offset,
        )


def _unescape(text: str, offset: int) -> str:
    def replacement(escape: re.Match[str]) -> str:
        if escape[2] is not None:
            return NAMED_ESCAPES.get(escape[2], escape[2])
        data = bytes(int(digits, 8) for digits in escape[1].split("\\")[1:])
        if 0 in data:
            raise ParseError("a string cannot hold \\0", offset + 1 + escape.start())
        return from_bytes(data)

    if "\\" not in text:
        return text
    text = _ESCAPE.sub(replacement, text)
    # The bytes of one character may be partly escaped.
    return text if text.isprintable() else from_bytes(to_bytes(text))
