"""Compiled attribute references.

Matching spends most of its time here, so each first tries the ad's dict under the name as it was written.
"""

from __future__ import annotations

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import (
    NO_AD,
    PROGRAMS,
    Code,
    Evaluation,
    NestedAd,
    find_scoped,
    find_unscoped,
    outermost,
    select,
    special_name,
)
from pybatchd.common.classad.tree import SCOPE_NAMES
from pybatchd.common.classad.values import UNDEFINED, Expr, Value


def read_unscoped(name: str) -> Code:
    key = name.lower()
    is_special = key == "currenttime" or key in SCOPE_NAMES

    def read(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        attribute = my.stored.get(name)
        if attribute is None and (attribute := my.find(key)) is None:
            if type(my) is not ClassAd and isinstance(my, NestedAd):
                found = find_unscoped(key, my, target)
                return (
                    special_name(key, my, target, evaluation) if found is None else evaluation.value_of(found)
                )
            if key == "currenttime" or (attribute := target.find(key)) is None:
                return special_name(key, my, target, evaluation) if is_special else UNDEFINED
            my, target = target, my
        return (
            evaluation.enter(PROGRAMS[attribute.text], my, target) if type(attribute) is Expr else attribute
        )

    return read


def read_my(name: str) -> Code:
    key = name.lower()

    def read(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        attribute = my.stored.get(name)
        if attribute is None and (attribute := my.find(key)) is None:
            return select(my, key, my, target, evaluation)
        return (
            evaluation.enter(PROGRAMS[attribute.text], my, target) if type(attribute) is Expr else attribute
        )

    return read


def read_target(name: str) -> Code:
    key = name.lower()

    def read(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        attribute = target.stored.get(name)
        if attribute is None and (attribute := target.find(key)) is None:
            return UNDEFINED if target is NO_AD else special_name(key, target, outermost(my), evaluation)
        if type(attribute) is Expr:
            return evaluation.enter(
                PROGRAMS[attribute.text], target, my if type(my) is ClassAd else outermost(my)
            )
        return attribute

    return read


def read_outermost(name: str) -> Code:
    key = name.lower()

    def read(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        # During a match, HTCondor's outermost ad is the pair, which has none of the attributes.
        found = find_scoped(key, outermost(my), target) if target is NO_AD else None
        return UNDEFINED if found is None else evaluation.value_of(found)

    return read
