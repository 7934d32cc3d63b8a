"""Functions of regular expressions."""

from __future__ import annotations

import re
from functools import partial

from pybatchd.common.base.gc_pause import gc_paused
from pybatchd.common.classad.evaluation import Evaluation, mismatch
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.functions.string_lists import SEPARATORS, items_of
from pybatchd.common.classad.literals import from_bytes, to_bytes
from pybatchd.common.classad.pattern import Pattern
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value

_GROUP_REFERENCE = re.compile(rb"\\(\d)")


@builtin("regexp", str, str, str, optional=1, otherwise=mismatch)
def _regexp(evaluation: Evaluation, source: str, subject: str, options: str = "") -> Value:
    return Pattern(evaluation, source, options).is_in(subject)


@builtin("regexpMember", str, list, str, optional=1, otherwise=mismatch)
def _regexp_member(evaluation: Evaluation, source: str, members: list[Value], options: str = "") -> Value:
    pattern = Pattern(evaluation, source, options)
    result: Value = False
    for member in evaluation.members(members):
        if member is UNDEFINED:
            result = UNDEFINED
        elif not isinstance(member, str):
            return ERROR
        elif pattern.is_in(member):
            return True
    return result


@builtin("stringList_regexpMember", str, str, str, str, optional=2)
def _string_list_member(
    evaluation: Evaluation, source: str, text: str, separators: str = SEPARATORS, options: str = ""
) -> Value:
    pattern = Pattern(evaluation, source, options.lower())
    items = items_of(evaluation, text, separators)
    return any(map(pattern.is_in, items)) if items else UNDEFINED


@gc_paused()
def _substitute(
    implied: str, evaluation: Evaluation, source: str, text: str, replacement: str, options: str = ""
) -> Value:
    """Option `f` keeps the text around the matches, and `g` takes every match."""
    options += implied
    keeps_rest, takes_all = "f" in options, "g" in options
    subject, template = to_bytes(text), _GROUP_REFERENCE.split(to_bytes(replacement))
    output, done = bytearray(), 0
    for match in Pattern(evaluation, source, options).matches(subject):
        if keeps_rest:
            output += subject[done : match.start()]
        groups = [match[0], *match.groups()]
        while groups[-1] is None:
            groups.pop()
        for index, piece in enumerate(template):
            if index % 2 and int(piece) >= len(groups):
                return ERROR
            addition = groups[int(piece)] or b"" if index % 2 else piece
            evaluation.spend_characters(len(addition) + 8)
            output += addition
        done = match.end()
        if not takes_all:
            break
    return from_bytes(bytes(output) + (subject[done:] if keeps_rest else b""))


for _name, _implied in {"regexps": "", "replace": "f", "replaceAll": "fg"}.items():
    builtin(_name, str, str, str, str, optional=1, otherwise=mismatch)(partial(_substitute, _implied))
