"""Where we mean to differ from HTCondor. docs/coming-from-htcondor.md lists each."""

import re

from pybatchd.common.classad import ERROR, ClassAd, Expr, evaluate


def _is_past_32_bits(value):
    number = evaluate(Expr("real(X)"), ClassAd({"X": value})) if isinstance(value, str) else value
    return isinstance(number, int | float) and not -(2**31) <= number < 2**31


def _has_only_huge_members(text):
    is_huge = Expr("stringListMin(X) > 3.4e38")
    return isinstance(text, str) and evaluate(is_huge, ClassAd({"X": text})) is True


def _is_broken(pattern):
    return isinstance(pattern, str) and evaluate(Expr('regexp(X, "")'), ClassAd({"X": pattern})) is ERROR


def _has_no_positive_member(text):
    return isinstance(text, str) and not re.search(r"(?:^|[, ])\+?[0.]*[1-9]", text)


def _matches_nothing(pattern):
    try:
        return isinstance(pattern, str) and re.match(pattern, "") is not None
    except re.error:
        return False


def _compares_lists(name, operands):
    wanted, members = operands if name == "identicalMember" else (operands[2], operands[1])
    return all(isinstance(each, list) for each in (wanted, members)) and list in map(type, members)


def differs_only_in_unary_spacing(ours, theirs):
    """In a list made into text, HTCondor puts a space before each unary operator."""
    if not (isinstance(ours, str) and isinstance(theirs, str) and "{" in ours):
        return False
    return re.sub(r" +(?=[-+!~])", "", ours) == re.sub(r" +(?=[-+!~])", "", theirs)


def known_difference(form, operands):
    """The rule under which this one operation may differ, given the values of its operands."""
    name = form.partition("(")[0]
    if name in ("substr", "interval") and any(map(_is_past_32_bits, operands[name == "substr" :])):
        return "HTCondor cuts the argument to 32 bits"
    if form == "({})[{}]" and _is_past_32_bits(operands[1]):
        return "HTCondor cuts the argument to 32 bits"
    if name == "stringListMax" and _has_no_positive_member(operands[0]):
        return "HTCondor's maximum is never negative"
    if name == "stringListMin" and _has_only_huge_members(operands[0]):
        return "HTCondor's minimum fits a 32-bit real"
    if name == "pow" and type(operands[0]) is int and operands[0] < 0:
        return "HTCondor rounds a negative power up"
    if name == "replaceAll" and _matches_nothing(operands[0]):
        return "HTCondor fails on an empty match"
    if form in ("({} =?= {})", "({} =!= {})") and all(isinstance(each, list) for each in operands):
        return "HTCondor has two types of list"
    if name in ("anyCompare", "allCompare", "identicalMember") and _compares_lists(name, operands):
        return "HTCondor has two types of list"
    if name == "regexpMember" and _is_broken(operands[0]):
        return "HTCondor overlooks a broken pattern"
    return None
