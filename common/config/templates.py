"""What `use CATEGORY : Name` stands for: config/templates/<category>/<name>.conf, in lower case."""

from __future__ import annotations

import os
from collections.abc import Callable

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.config.declarations import SHIPPED

CATEGORIES = ("ROLE", "FEATURE", "POLICY", "SECURITY")


def shipped_templates(category: str) -> dict[str, str]:
    """Return the path of each supported template of a category, by its lower-case name."""
    folder = os.path.join(SHIPPED, "templates", category.lower())
    if category.upper() not in CATEGORIES or not os.path.isdir(folder):
        return {}
    names = sorted(name for name in os.listdir(folder) if name.endswith(".conf"))
    return {name.removesuffix(".conf"): os.path.join(folder, name) for name in names}


class ShippedTemplates:
    """Finds templates. An unsupported one of HTCondor's draws a warning, and an unknown name an error."""

    def __init__(self, warn: Callable[[Notice], None]) -> None:
        self._warn = warn
        self.used: dict[Location, str] = {}

    def has(self, category: str, name: str) -> bool:
        return name.lower() in shipped_templates(category) if name else category.upper() in CATEGORIES

    def text(self, category: str, name: str, where: Location) -> str:
        path = shipped_templates(category).get(name.lower())
        if path is None:
            self._warn(_lacking(category.upper(), name, where))
            return ""
        self.used.setdefault(where, f"{category.upper()}:{name}")
        return textfile.read_text(path, "template")


def _lacking(category: str, name: str, where: Location) -> Notice:
    from pybatchd.common.base.spelling import nearest
    from pybatchd.common.config.unsupported import UNSUPPORTED_TEMPLATES

    if category not in CATEGORIES:
        raise UserError(f'`use` has no category "{category}".', f"Use {', '.join(CATEGORIES)}.", where)
    remedy, names = UNSUPPORTED_TEMPLATES[category]
    if name.lower() in names.lower().split():
        return Notice(f"`use {category} : {name}` is not supported, and has no effect.", remedy, where)
    near = nearest(name, [*shipped_templates(category), *names.split()])
    remedy = f"Did you mean {near}?" if near else f"`pyconfig_val use {category}` lists those that work."
    raise UserError(f'`use {category}` has no template "{name}".', remedy, where)
