"""Generated expressions must have the value that HTCondor's classad2 gives them."""

import math
import random
import time
from collections import Counter

import htcondor2  # noqa: F401  # isort: skip  # Loaded first, it adds its functions to classad2.
import classad2
from fuzz.expressions import ATTRIBUTES, Generator, text_of
from fuzz.known_differences import differs_only_in_unary_spacing, known_difference

from pybatchd.common import classad

_OUR_AD = classad.ClassAd({name: classad.parse(text) for name, text in ATTRIBUTES.items()})
_THEIR_AD = classad2.ClassAd({name: classad2.ExprTree(text) for name, text in ATTRIBUTES.items()})
_THEIR_AD["IsCompound"] = classad2.ExprTree(
    "isList(Asked) || isClassAd(Asked) || isAbsTime(Asked) || isRelTime(Asked)"
)
_MAX_SHOWN = 40


def _ours(text):
    try:
        value = classad.evaluate(classad.parse(text), _OUR_AD)
    except classad.ParseError:
        return ("bad syntax",)
    if value is classad.UNDEFINED or value is classad.ERROR:
        return (str(value),)
    return value if type(value) in (bool, int, float, str) else None


def _theirs(text):
    try:
        _THEIR_AD["Asked"] = classad2.ExprTree(text)
    except classad2.ClassAdException:
        return ("bad syntax",)
    try:
        if _THEIR_AD.eval("IsCompound") is True:
            return None
        value = _THEIR_AD.eval("Asked")
    except UnicodeDecodeError as error:
        return error.object.decode("utf-8", "surrogateescape")
    except classad2.ClassAdException:
        return ("error",)
    return (value.name.lower(),) if isinstance(value, classad2.Value) else value


def _value(evaluate, text):
    """A list, an ad or a time is taken apart in the language itself, so that both sides give one form."""
    value = evaluate(text)
    if value is not None:
        return value
    if evaluate(f"isList({text})"):
        return [_value(evaluate, f"({text})[{index}]") for index in range(evaluate(f"size({text})"))]
    if evaluate(f"isClassAd({text})"):
        return ("ad", evaluate(f"size({text})"))
    return ("time", evaluate(f"string({text})"))


def _agree(ours, theirs):
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    if isinstance(ours, float):
        return math.isclose(ours, theirs, rel_tol=1e-12) or (math.isnan(ours) and math.isnan(theirs))
    return ours == theirs


def first_difference(term):
    """Innermost first, so that a difference is blamed on the one operation that makes it.

    Gives None, or the name of a known difference and "", or "" and an account of a new one.
    """
    for operand in term.operands:
        if found := first_difference(operand):
            return found
    text = text_of(term)
    operands = [_value(_ours, text_of(operand)) for operand in term.operands]
    if rule := known_difference(term.form, operands):
        return rule, ""
    ours, theirs = _value(_ours, text), _value(_theirs, text)
    if _agree(ours, theirs):
        return None
    if differs_only_in_unary_spacing(ours, theirs):
        return "HTCondor spaces unary operators", ""
    return "", f"{text} gives {ours!r}, not {theirs!r}"


def differences(seed):
    generator = Generator(random.Random(seed))
    while True:
        yield first_difference(generator.term()) or ("", "")


def compare_for(seconds, seed):
    deadline = time.monotonic() + seconds
    rules, new = Counter(), set()
    for rule, account in differences(seed):
        rules[rule] += 1
        if account:
            new.add(account)
        if time.monotonic() > deadline:
            break
    for account in sorted(new, key=len)[:_MAX_SHOWN]:
        print(account)
    known = rules.total() - rules[""]
    print(f"classad2: {rules.total():,} expressions, {known:,} set apart by rule, {len(new):,} differ")
    return not new
