"""The supported settings, as the files in config/defaults declare them.

    #: number 0.05..                        a kind, then a range or the choices
    POLLING_INTERVAL = 5                    the setting and its default

    #: integer 0.. for NUM_SLOTS_TYPE_<N>   no default; <N> and <NAME> make a family

A duration is a number of seconds that may also be written as `2h` or `00:30:00`. A macro without such a line
is there for other values to use.
"""

from __future__ import annotations

import os
import re
from functools import cache
from typing import NamedTuple

import pybatchd.config
from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, UserError

SHIPPED = os.path.dirname(os.path.abspath(pybatchd.config.__file__))
KINDS = ("text", "words", "boolean", "integer", "number", "duration", "expression", "choice", "path_map")


class Setting(NamedTuple):
    """The declaration of a supported setting, or of a family of them such as SLOT_TYPE_<N>."""

    name: str
    kind: str
    where: Location
    least: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_family(self) -> bool:
        return "<" in self.name


@cache
def default_files() -> dict[str, str]:
    """Return the text of each file of defaults by its path, in reading order."""
    folder = os.path.join(SHIPPED, "defaults")
    names = [name for name in os.listdir(folder) if name.endswith(".conf")]
    # The others build on pool.conf.
    paths = [os.path.join(folder, name) for name in sorted(names, key=lambda n: (n != "pool.conf", n))]
    return {path: textfile.read_text(path, "file of defaults") for path in paths}


@cache
def declared() -> tuple[Setting, ...]:
    return tuple(setting for path, text in default_files().items() for setting in parse(text, path))


def find(name: str) -> Setting | None:
    """Return the declaration of exactly this name, or else that of its family."""
    return _by_name().get(name.upper()) or _family_of(name.upper())


def parse(text: str, path: str) -> list[Setting]:
    lines = [line.strip() for line in text.split("\n")]
    settings = []
    for index, line in enumerate(lines):
        if not line.startswith("#:"):
            continue
        where = Location(path, index + 1)
        rule, _, listed = line[2:].partition(" for ")
        names = listed.replace(",", " ").split() or [_next_name(lines, index)]
        try:
            settings += [_setting(name, rule, where) for name in names]
        except ValueError:
            raise UserError(
                f'"{line}" does not declare a setting.',
                f"Give one of {', '.join(KINDS)}, then a range such as 0..9 or the choices.",
                where,
            ) from None
    return settings


def _next_name(lines: list[str], index: int) -> str:
    statements = (lines[i] for i in range(index, len(lines)) if lines[i] and lines[i][0] != "#")
    return next(statements, "").partition("=")[0].rstrip(" \t@")


def _setting(name: str, rule: str, where: Location) -> Setting:
    kind, *details = rule.replace(",", " ").replace("|", " ").split()
    if name and kind == "choice" and details:
        return Setting(name.upper(), kind, where, choices=tuple(details))
    if name and kind in ("integer", "number", "duration") and len(details) == 1:
        least, most = (float(bound) if bound else None for bound in details[0].split(".."))
        return Setting(name.upper(), kind, where, least, most)
    if name and kind in KINDS and kind != "choice" and not details:
        return Setting(name.upper(), kind, where)
    raise ValueError(rule)


@cache
def _by_name() -> dict[str, Setting]:
    return {setting.name: setting for setting in declared()}


@cache
def _families() -> list[Setting]:
    """Return the families, most specific first: GROUP_QUOTA_DYNAMIC_<NAME> before GROUP_QUOTA_<NAME>."""
    families = [setting for setting in declared() if setting.is_family]
    return sorted(families, key=lambda family: -len(family.name.replace("<NAME>", "")))


def _family_of(name: str) -> Setting | None:
    for family in _families():
        # Comparing the ends first saves compiling most of the patterns.
        if name.startswith(family.name.partition("<")[0]) and name.endswith(family.name.rpartition(">")[2]):
            pattern = re.escape(family.name).replace("<N>", "[0-9]+").replace("<NAME>", ".+")
            if re.fullmatch(pattern, name):
                return family
    return None
