"""Finds mistakes that make a constraint undefined or an error, which would look like "nothing matches"."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ERROR, ClassAd, Expr, evaluate
from pybatchd.common.classad.functions import is_function
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.tree import (
    SCOPE_NAMES,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Record,
    Select,
    scope_of,
    walk,
)
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.terminal.fields import known_attributes, likely_meant, parse_argument

# The callback returns the first ad that satisfies a constraint, with at least the named attributes.
FindAd = Callable[[str, list[str]], ClassAd | None]

_EQUALITIES = ("==", "!=", "=?=", "=!=", "is", "isnt")
_STATUS_NUMBERS = "JobStatus is a number: 1 idle, 2 running, 3 removed, 4 completed, 5 held, 7 suspended."


def check_constraint(text: str, find: FindAd, noun: str, what: str = "the constraint") -> list[Notice]:
    """Raise UserError for a certain mistake, and return warnings for likely ones.

    `noun` is "job", "slot" or "ad". An attribute that no ad has draws only a warning,
    because a script may be waiting for the last job with a custom attribute to leave.
    """
    if noun == "job" and text.strip() not in ("0", "1") and parse_job_spans(text.strip()):
        raise UserError(
            f"{what} {text.strip()} looks like a job's id, but as a number it is true of every job.",
            "Give the id by itself, and not as a constraint.",
        )
    text = parse_argument(text, what).text
    nodes = list(walk(tree_of(text)))
    _check_form(text, nodes, what)
    names = list({name.lower(): name for name in _attributes_read(nodes)}.values())
    sample = find("", names) if names else None
    if sample is None:
        return []
    absent = [name for name in names if name not in sample]
    if not absent:
        _check_type(text, names, sample, find, what)
        return []
    known = {name.lower() for name in known_attributes(noun)}
    notices = []
    for name in absent:
        if name.lower() in known or find(f"'{name}' =!= undefined", [name]) is not None:
            continue
        problem = f"{what} reads {name}, and no {noun} has such an attribute."
        if other := next((each for each in _compared_with(name, nodes) if each in sample), None):
            is_status = other.lower() == "jobstatus"
            quoting = f"""Text needs double quotes, kept from the shell like this: '{other} == "{name}"'"""
            raise UserError(problem, _STATUS_NUMBERS if is_status else quoting)
        if meant := likely_meant(name, noun):
            raise UserError(problem, f"Did you mean {meant}?")
        if "undefined" not in text.lower():
            notices.append(Notice(problem))
    return notices


def _check_form(text: str, nodes: list[Node], what: str) -> None:
    if isinstance(nodes[0], Literal) and not isinstance(nodes[0].value, bool):
        remedy = "Write a comparison such as 'ClusterId == 12', or true for everything."
        raise UserError(f"{what} {text[:80]} is a value, not a condition.", remedy)
    for node in nodes:
        if isinstance(node, Call) and not is_function(node.name):
            raise UserError(f"{what} calls {node.name}(), which is no function.", "Check the spelling.")


def _check_type(text: str, names: list[str], sample: ClassAd, find: FindAd, what: str) -> None:
    value = evaluate(Expr(text), sample)
    if value is not ERROR and not isinstance(value, str):
        return
    if find(f"isBoolean({text}) || isInteger({text}) || isUndefined({text})", names) is None:
        is_status = "jobstatus" in map(str.lower, names)
        remedy = _STATUS_NUMBERS if is_status else "Compare numbers with numbers, and text with text."
        raise UserError(f"{what} {text[:80]!r} gives {'an error' if value is ERROR else 'text'}.", remedy)


def _attributes_read(nodes: list[Node]) -> Iterator[str]:
    fields = {name.lower() for node in nodes if isinstance(node, Record) for name, _ in node.fields}
    for node in nodes:
        match node:
            case Select() if scope_of(node) not in SCOPE_NAMES:
                continue
            case Name(name=name) | Select(name=name):
                if name.isidentifier() and name.lower() not in fields and name.lower() not in SCOPE_NAMES:
                    yield name


def _compared_with(name: str, nodes: list[Node]) -> Iterator[str]:
    """Yield the attributes that are tested for being equal to `name`, as Owner is in `Owner == ann`."""
    for chain in (node for node in nodes if isinstance(node, Chain)):
        for operator, pair in zip(chain.operators, pairwise(chain.operands), strict=False):
            names = [operand.name for operand in pair if isinstance(operand, Name)]
            if operator in _EQUALITIES and name in names:
                yield from (other for other in names if other != name)
