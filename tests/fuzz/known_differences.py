"""Where we mean to differ from HTCondor. docs/classads.md lists each."""

import re


def _is_past_32_bits(value):
    return isinstance(value, int | float) and not -(2**31) <= value < 2**31


def _has_no_positive_member(text):
    return isinstance(text, str) and not re.search(r"(?:^|[, ])\+?[0.]*[1-9]", text)


def _matches_nothing(pattern):
    try:
        return isinstance(pattern, str) and re.match(pattern, "") is not None
    except re.error:
        return False


def known_difference(form, operands):
    """The rule under which this one operation may differ, given the values of its operands."""
    name = form.partition("(")[0]
    if name in ("substr", "interval") and any(map(_is_past_32_bits, operands)):
        return "HTCondor cuts the argument to 32 bits"
    if name == "stringListMax" and _has_no_positive_member(operands[0]):
        return "HTCondor's maximum is never negative"
    if name == "pow" and type(operands[0]) is int and operands[0] < 0:
        return "HTCondor rounds a negative power up"
    if name == "replaceAll" and _matches_nothing(operands[0]):
        return "HTCondor fails on an empty match"
    if form in ("({} =?= {})", "({} =!= {})") and all(isinstance(each, list) for each in operands):
        return "HTCondor has two types of list"
    return None
