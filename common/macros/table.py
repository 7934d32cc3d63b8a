"""The macros defined so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import limits
from pybatchd.common.macros.expansion import Expansion, Trace
from pybatchd.common.macros.references import Reference, literal, split, split_outside_brackets


class Definition(NamedTuple):
    name: str
    text: str
    where: Location


class MacroTable:
    """Macros by name, in any letter case.

    `environment` feeds `$ENV()`. `cwd` is the base of includes and `$Ff()`; empty means the process's own.
    With `scopes` such as ("SCHEDD",), SCHEDD.X is a variant of X, which `copy(["SCHEDD"])` prefers.
    """

    def __init__(
        self, environment: Mapping[str, str] | None = None, cwd: str = "", scopes: Sequence[str] = ()
    ) -> None:
        self.environment: Mapping[str, str] = {} if environment is None else environment
        self.cwd = cwd
        # If set, the same seed gives the same random choices.
        self.seed = ""
        self._scopes = [scope.lower() for scope in scopes]
        self._prefixes: list[str] = []
        # The definitions by lower-case name, in the order of first definition. Only the table changes it.
        self.by_key: dict[str, Definition] = {}
        self._unshared: set[str] = set()

    @property
    def size(self) -> int:
        return len(self.by_key)

    def define(self, name: str, text: str, where: Location, trace: Trace | None = None) -> None:
        """Set a macro. A reference to its own name takes the value so far; all others wait for expansion."""
        key = name.lower()
        # Most values do not mention their own name, with or without its scope.
        if "$" in text and key.rpartition(".")[2] in text.lower():
            work, written = Trace(), len(text)
            try:
                text = self._without_self_references(key, text, 0, work)
            except UserError as error:
                raise UserError(error.problem, error.remedy, error.where or where) from None
            if trace:
                # Appending to a long list frees its earlier text, unless a copy of the table has that.
                freed = len(self.by_key[key].text) if key in self._unshared else 0
                trace.characters += max(0, len(text) - written - freed)
                trace.references += work.references
        self._unshared.add(key)
        self.by_key[key] = Definition(name, text, where)

    def define_literal(self, name: str, text: str, where: Location) -> None:
        """Set a macro to text, such as a path, in which a dollar sign means nothing."""
        self.by_key[name.lower()] = Definition(name, literal(text), where)

    def get(self, name: str) -> Definition | None:
        key = name.lower()
        for prefix in self._prefixes:
            if definition := self.by_key.get(prefix + key):
                return definition
        return self.by_key.get(key)

    def definitions(self) -> list[Definition]:
        return list(self.by_key.values())

    def copy(self, prefer: Sequence[str] | None = None) -> MacroTable:
        """Return an independent copy. `prefer` lists the scopes whose definitions win, best first."""
        table = MacroTable(self.environment, self.cwd, self._scopes)
        table._prefixes = self._prefixes if prefer is None else [f"{scope.lower()}." for scope in prefer]
        table.by_key = dict(self.by_key)
        self._unshared.clear()
        return table

    def value(
        self, name: str, *, variables: Mapping[str, str] | None = None, trace: Trace | None = None
    ) -> str | None:
        """Return the expanded value, not trimmed, or None if the name is not defined."""
        return Expansion(self, variables, trace).value(name)

    def expand(
        self,
        text: str,
        where: Location | None = None,
        *,
        variables: Mapping[str, str] | None = None,
        trace: Trace | None = None,
    ) -> str:
        return Expansion(self, variables, trace).text_at(text, where) if "$" in text else text

    def _without_self_references(self, key: str, text: str, depth: int, work: Trace) -> str:
        # In SCHEDD.X, both $(SCHEDD.X) and $(X) mean the value so far.
        scope, _, rest = key.partition(".")
        plain = rest if rest and scope in self._scopes else key
        if plain not in text.lower():
            return text
        limits.check_depth(depth)
        pieces = []
        size = 0
        for part in split(text):
            piece = (
                part if isinstance(part, str) else self._resolve_self_reference(key, plain, part, depth, work)
            )
            size += len(piece)
            limits.check_size(size)
            pieces.append(piece)
        return "".join(pieces)

    def _resolve_self_reference(
        self, key: str, plain: str, reference: Reference, depth: int, work: Trace
    ) -> str:
        body = self._without_self_references(key, reference.body, depth + 1, work)
        name, *default = split_outside_brackets(body, "," if reference.function else ":", 1)
        if name.lower() not in (key, plain) or reference.function == "ENV":
            return str(Reference(reference.function, body))
        if reference.function:
            text = self.expand(str(reference), trace=work)
            work.check_total(0, None)
            return literal(text)
        earlier = self.by_key.get(key) or self.get(name)
        return (earlier.text if earlier else "") or "".join(default)
