"""Typed look-up of settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.config import declarations, values
from pybatchd.common.config.sources import ConfigSources
from pybatchd.common.macros import MacroTable
from pybatchd.common.macros.lines import excerpt

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute

T = TypeVar("T")


class Config:
    """Settings by name, in any letter case. An empty number, boolean or choice takes its shipped default."""

    def __init__(self, sources: ConfigSources, table: MacroTable | None = None) -> None:
        self.sources = sources
        self.table = table or sources.table
        self.warnings: list[Notice] = list(sources.warnings)
        # These warnings are about certain mistakes, such as misspelt names. See `refuse_mistakes`.
        self.mistakes: list[Notice] = []
        # Values are cached, so that $RANDOM_CHOICE gives one answer while this configuration is in force.
        self._texts: dict[str, str] = {}

    def refuse_mistakes(self) -> None:
        """Raise UserError for the first mistake. Call this before putting the configuration in force."""
        for first in self.mistakes:
            raise UserError(first.problem, first.remedy, first.where)

    def text(self, name: str) -> str | None:
        """Return the expanded value, or None if it is unset or empty."""
        key = name.upper()
        if key not in self._texts:
            self._texts[key] = (self.table.value(key) or "").strip() or self._default_choice(key)
        return self._texts[key] or None

    def words(self, name: str) -> list[str]:
        """Return the items of a list that is separated by commas or white space."""
        return values.words(self.text(name) or "")

    def integer(self, name: str, default: int | None = None) -> int:
        return self._required(name, values.integer, default)

    def number(self, name: str) -> float:
        return self._required(name, values.number, None)

    def boolean(self, name: str, default: bool | None = None) -> bool:
        return self._required(name, values.boolean, default)

    def expression(self, name: str) -> Attribute | None:
        text = self.text(name)
        return None if text is None else self.convert(name, text, values.expression)

    def names(self) -> list[str]:
        """Return every defined name in upper case, in order. For the schedd, SCHEDD.X also defines X."""
        names = [definition.name.upper() for definition in self.table.definitions()]
        plain = [rest for name in names if (rest := name.partition(".")[2]) and self.table.get(rest)]
        return list(dict.fromkeys(names + plain))

    def location(self, name: str) -> Location | None:
        definition = self.table.get(name)
        return definition.where if definition else None

    def is_default(self, name: str) -> bool:
        """Whether no config file and no environment variable sets the name."""
        definition = self.table.get(name)
        return definition is None or self.sources.is_shipped(definition)

    def convert(self, name: str, text: str, parse: Callable[[str], T]) -> T:
        """Call `parse`, and turn its BadValue into an error that names the setting and its place."""
        try:
            return parse(text)
        except values.BadValue as error:
            remedy = error.remedy
            if "#" in text:
                remedy += " A comment needs a line of its own."
            problem = f"{name} = {excerpt(text)} {error.problem}."
            raise UserError(problem, remedy, self.location(name)) from None

    def _required(self, name: str, parse: Callable[[str], T], default: T | None) -> T:
        if text := self.text(name) or self._shipped_text(name):
            return self.convert(name, text, parse)
        if default is None:
            raise UserError(f"{name} has no value.", "Set it in a file in config.d.", self.location(name))
        return default

    def _default_choice(self, name: str) -> str:
        setting = None if self.is_default(name) else declarations.find(name)
        return self._shipped_text(name) if setting and setting.kind == "choice" else ""

    def _shipped_text(self, name: str) -> str:
        shipped = self.sources.shipped.get(name)
        return self.table.expand(shipped.text, shipped.where).strip() if shipped else ""
