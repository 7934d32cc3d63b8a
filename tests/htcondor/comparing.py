"""Compares two sets of facts, less the differences that are declared."""

import re

from .differences import DIFFERENCES, without_races


def unexplained(scenario, theirs, ours, differences=DIFFERENCES):
    """The facts that differ in a way that no declaration covers, as `{name: (HTCondor's, ours)}`."""
    rules = [rule for rules in differences.values() for rule in rules]
    theirs = without_races(theirs)
    found = {}
    for name in theirs | ours:
        pair = theirs.get(name), ours.get(name)
        if pair[0] != pair[1]:
            free_parts = [rule.part for rule in rules if rule.covers(scenario, name)]
            if not free_parts or _without(free_parts, pair[0]) != _without(free_parts, pair[1]):
                found[name] = pair
    return found


def _without(parts, text):
    text = text or ""
    for part in parts:
        text = re.sub(part, "", text, flags=re.MULTILINE)
    return text.split()
