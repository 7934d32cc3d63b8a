"""Checks the settings that list names, since a name without a definition would silently do nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import accumulate

from pybatchd.common.base.errors import Notice, TypoNotice
from pybatchd.common.base.spelling import nearest
from pybatchd.common.config import declarations
from pybatchd.common.config.config import Config
from pybatchd.common.macros.lines import excerpt

# Each list, and the setting that defines one of its names.
_DEFINED_BY = {
    "SUBMIT_REQUIREMENT_NAMES": "SUBMIT_REQUIREMENT_*",
    **{
        f"SYSTEM_PERIODIC_{action}_NAMES": f"SYSTEM_PERIODIC_{action}_*"
        for action in ("HOLD", "RELEASE", "REMOVE", "VACATE")
    },
    "STARTD_CRON_JOBLIST": "STARTD_CRON_*_EXECUTABLE",
    "MACHINE_RESOURCE_NAMES": "MACHINE_RESOURCE_*",
}
_RULE_DETAIL = re.compile(r"(?:^|_)(?:REASON|SUBCODE|IS_WARNING)$")
_GROUP_SETTING = re.compile(r"GROUP_(?:QUOTA_DYNAMIC|QUOTA|ACCEPT_SURPLUS|PRIO_FACTOR)_(.+)")
_SLOT_PREFIX = re.compile(r"^SLOT(?:_TYPE_)?\d+_")
_CONTAINER_RUNTIMES = ("podman", "docker", "apptainer", "none")
# Looking for a misspelling is slow, and the first few mistakes are enough to refuse a file.
_MOST_NAMES_REPORTED = 10


def list_mistakes(config: Config) -> Iterator[Notice]:
    """Report the names that are listed but not defined. An empty definition counts, as it turns one off."""
    names = config.names()
    for listing, pattern in _DEFINED_BY.items():
        defined = _defined(names, pattern)
        for word in _missing(config, listing, defined):
            if not (listing == "MACHINE_RESOURCE_NAMES" and word.upper() == "GPUS"):
                yield _undefined(config, listing, word, pattern.replace("*", word), defined)
    attributes = {*names, *(_SLOT_PREFIX.sub("", name) for name in names)}
    for listing in (name for name in names if _SLOT_PREFIX.sub("", name) == "STARTD_ATTRS"):
        for word in _missing(config, listing, attributes):
            yield _undefined(config, listing, word, word, attributes)
    for word in _missing(config, "CONTAINER_RUNTIMES", [name.upper() for name in _CONTAINER_RUNTIMES]):
        problem = f"CONTAINER_RUNTIMES names {excerpt(word)}, which is not a container runtime."
        yield Notice(problem, "List podman, docker or apptainer.", config.location("CONTAINER_RUNTIMES"))
    yield from _group_mistakes(config, names)
    yield from _slot_type_mistakes(config, names)


def unlisted_warnings(config: Config) -> Iterator[Notice]:
    """Warn of definitions that no list names. That is a usual way to turn one off, so it is allowed."""
    names = config.names()
    for listing, pattern in _DEFINED_BY.items():
        listed = {word.upper() for word in config.words(listing)}
        for word in _defined(names, pattern) if listing != "MACHINE_RESOURCE_NAMES" else ():
            if word not in listed and not _RULE_DETAIL.search(word):
                yield _unlisted(config, pattern.replace("*", word), listing)
    groups = group_names(config)
    for group, setting in _group_settings(names).items():
        if group not in groups:
            yield _unlisted(config, setting, "GROUP_NAMES")


def _defined(names: list[str], pattern: str) -> dict[str, None]:
    start, _, end = pattern.partition("*")
    words = (
        name.removeprefix(start).removesuffix(end)
        for name in names
        if name.startswith(start) and name.endswith(end)
    )
    return dict.fromkeys(word for word in words if word != "NAMES")


def _missing(config: Config, listing: str, defined: Collection[str]) -> list[str]:
    return [word for word in config.words(listing) if word.upper() not in defined][:_MOST_NAMES_REPORTED]


def _undefined(config: Config, listing: str, word: str, setting: str, defined: Collection[str]) -> Notice:
    near = nearest(word, defined)
    return (TypoNotice if near else Notice)(
        f"{listing} names {excerpt(word)}, but {excerpt(setting)} is not defined.",
        f"Did you mean {near}?" if near else "Define it, or take the name out of the list.",
        config.location(listing),
    )


def _unlisted(config: Config, setting: str, listing: str) -> Notice:
    problem = f"{excerpt(setting)} has no effect, because {listing} does not name it."
    return Notice(problem, "List it there, or remove it.", config.location(setting))


def group_names(config: Config) -> dict[str, str]:
    """Return the accounting groups by upper-case name, parents first. Naming `a.b` also defines `a`."""
    names: dict[str, str] = {}
    for name in config.words("GROUP_NAMES"):
        for ancestor in filter(None, accumulate(name.split("."), "{}.{}".format)):
            names.setdefault(ancestor.upper(), ancestor)
    return names


def _group_settings(names: list[str]) -> dict[str, str]:
    """Map each group that has any settings to the name of one of them."""
    found = filter(None, map(_GROUP_SETTING.fullmatch, names))
    ignored = ("MAX_ALLOCATION_ROUNDS", "ROUND_ROBIN_RATE")
    return {match[1]: match[0] for match in found if match[1] not in ignored}


def _group_mistakes(config: Config, names: list[str]) -> Iterator[Notice]:
    """Report listed groups without settings. If groups accept surplus, only a likely misspelling counts."""
    defined = _group_settings(names)
    unlisted = defined.keys() - group_names(config).keys()
    parents = {group.rpartition(".")[0] for group in group_names(config)}
    for word in _missing(config, "GROUP_NAMES", defined.keys() | parents):
        if nearest(word, unlisted) or not config.boolean("GROUP_ACCEPT_SURPLUS"):
            yield _undefined(config, "GROUP_NAMES", word, f"GROUP_QUOTA_{word}", unlisted)


def _slot_type_mistakes(config: Config, names: list[str]) -> Iterator[Notice]:
    """Report slot types if none has a count, since the machine would silently keep its one slot."""
    families = {name: declarations.find(name) for name in names if "SLOT" in name}
    kinds = {name: setting.name for name, setting in families.items() if setting and config.text(name)}
    if "NUM_SLOTS_TYPE_<N>" not in kinds.values():
        for name in (name for name, kind in kinds.items() if kind == "SLOT_TYPE_<N>"):
            counter = name.replace("SLOT_TYPE", "NUM_SLOTS_TYPE")
            problem = f"{name} has no effect, because {counter} is not set."
            yield Notice(problem, "Set it to the number of such slots.", config.location(name))
