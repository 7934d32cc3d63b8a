"""Replaces the references in a value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import limits
from pybatchd.common.macros.references import NAME, Reference, split, split_outside_brackets, variable_name

if TYPE_CHECKING:
    from pybatchd.common.macros.table import MacroTable


class Trace:
    """The names that expansions looked up, whether any was random, and the work that they did."""

    __slots__ = ("characters", "names", "random", "references")

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.random = False
        # These two measure the work done, for callers that limit many expansions together.
        self.references = 0
        self.characters = 0

    def add(self, part: Trace) -> None:
        """Add another trace's names and work to this one."""
        self.names |= part.names
        self.references += part.references
        self.characters += part.characters

    def check_total(self, further_references: int, where: Location | None) -> None:
        """Raise UserError if all expansions together exceed the limits, though each is within them."""
        if self.characters > limits.MAX_TOTAL_CHARS:
            limit = f"{limits.MAX_TOTAL_CHARS:,} characters"
        elif self.references > limits.MAX_TOTAL_REFERENCES + further_references:
            limit = f"{limits.MAX_TOTAL_REFERENCES + further_references:,} references"
        else:
            return
        remedy = "Look for large macros that are used many times."
        raise UserError(f"Together, this file's macros pass the limit of {limit}.", remedy, where)


class Expansion:
    """The expansion of one value, with its own limits. An error names the innermost definition's line."""

    def __init__(self, table: MacroTable, variables: Mapping[str, str] | None, trace: Trace | None) -> None:
        self.table = table
        self.trace = trace or Trace()
        self._variables = variables or {}
        self._open: list[str] = []
        self._where: Location | None = None
        self._depth = 0
        self._references = 0
        self._scanned = 0

    def text_at(self, text: str, where: Location | None) -> str:
        outer = self._where
        self._where = where or outer
        try:
            return self.text(text)
        except UserError as error:
            if error.where:
                raise
            raise UserError(error.problem, error.remedy, self._where) from None
        finally:
            self._where = outer

    def text(self, text: str) -> str:
        if "$" not in text:
            return text
        self._depth += 1
        self._scanned += len(text)
        limits.check_depth(self._depth)
        limits.check_size(self._scanned)
        pieces = []
        size = 0
        for part in split(text):
            piece = part if isinstance(part, str) else self._reference(part)
            size += len(piece)
            limits.check_size(size)
            pieces.append(piece)
        self._depth -= 1
        if not self._depth:
            self.trace.characters += size
        return "".join(pieces)

    def value(self, name: str) -> str | None:
        """Return a macro's expanded value, or None if it is not defined."""
        text, where = self._look_up(key := name.lower())
        if text is None or "$" not in text:
            return text
        if key in self._open:
            loop = " -> ".join([*self._open[self._open.index(key) :], key]).upper()
            raise UserError(
                f"Macros refer to each other in a loop: {loop}.", "Give one of them a plain value."
            )
        self._open.append(key)
        text = self.text_at(text, where)
        self._open.pop()
        return text

    def _look_up(self, key: str) -> tuple[str | None, Location | None]:
        self.trace.names.add(key)
        if key in self._variables:
            return self._variables[key], None
        definition = self.table.get(key)
        return (definition.text, definition.where) if definition else (None, None)

    def count(self, references: int) -> None:
        self._references += references
        self.trace.references += references
        if self._references > limits.MAX_REFERENCES:
            raise UserError(
                f"This value needs more than the limit of {limits.MAX_REFERENCES:,} macro references.",
                "Look for macros that repeat each other many times.",
            )

    def _reference(self, reference: Reference) -> str:
        self.count(1)
        if reference.key:
            return "$" if reference.key == "dollar" else self.value(reference.key) or ""
        if reference.function not in ("", "ENV"):
            # The functions are imported late, because most files call none.
            from pybatchd.common.macros.functions import call

            return call(reference, self)
        name, *default = split_outside_brackets(reference.body, ":", 1)
        name = self.text(name)
        if name and not NAME.fullmatch(name):
            # A table's column may be named by its heading. Any other such text, as in `$(ls -l)`, stays.
            if reference.function or variable_name(name).lower() not in self._variables:
                return str(Reference(reference.function, ":".join([name, *map(self.text, default)])))
            name = variable_name(name)
        if reference.function:
            value = self.table.environment.get(name)
            if value is not None:
                return self.text(value)
            return self.text(default[0]) if default else "UNDEFINED"
        if not default and name.lower() == "dollar":
            return "$"
        value = self.value(name)
        if default and not value and not self._look_up(name.lower())[0]:
            return self.text(default[0])
        return value or ""
