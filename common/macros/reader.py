"""Reads statements into a table of macros."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Protocol

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.macros import limits
from pybatchd.common.macros.conditions import Branches, holds
from pybatchd.common.macros.expansion import Trace
from pybatchd.common.macros.lines import BLANKS, Line, Lines, excerpt
from pybatchd.common.macros.references import NAME
from pybatchd.common.macros.table import MacroTable
from pybatchd.common.macros.templates import fill_arguments, parse_uses

# The first word, any further words, the operator, and the rest.
_STATEMENT = re.compile(r"([^\s=:]*+)\s*+((?>(?:[^=:@]|@(?!=))*))(@=|[=:]|)\s*+(.*)", re.ASCII | re.DOTALL)
_BRANCH_WORDS = frozenset({"if", "elif", "else", "endif"})


class Templates(Protocol):
    """The source of the text that a `use` line includes."""

    def text(self, category: str, name: str, where: Location) -> str:
        """Return the lines that `use CATEGORY : NAME` stands for. Raises UserError for an unknown name."""

    def has(self, category: str, name: str) -> bool:
        """Whether the template exists or, for an empty name, the category."""


class Reader:
    """Fills `table`. `trace` gathers the names that conditions, includes and other directives read."""

    def __init__(
        self,
        table: MacroTable,
        *,
        statement: Callable[[Line, Lines], bool] | None = None,
        templates: Templates | None = None,
    ) -> None:
        self.table = table
        self.trace = Trace()
        self.warnings: list[Notice] = []
        self.files: list[str] = []
        self._statement = statement
        self._templates = templates
        self._nested: list[str] = []
        self._lines = 0
        self._includes = 0
        self._included_size = 0

    def read(self, text: str, path: str) -> None:
        self._read_lines(Lines(text, path))

    def read_file(self, path: str, what: str, where: Location | None = None) -> None:
        """Read a file, relative to the table's folder. `where` is the line that names it."""
        full = os.path.join(self.table.cwd, path)
        text = textfile.read_text(full, what, where=where, limit=limits.MAX_INCLUDED_BYTES)
        self.files.append(full)
        self._read_nested(path, Lines(text, path), len(text), where)

    def read_command(self, command: str, where: Location, *, optional: bool = False) -> None:
        """Read what a program prints. If it is optional, its failure is only a warning."""
        from pybatchd.common.macros.command import command_output

        try:
            text = command_output(command, self.table.cwd, self.table.environment, where)
        except UserError as error:
            if not optional:
                raise
            self.warnings.append(Notice(error.problem, error.remedy, where))
            return
        self._read_nested(command, Lines(text, f"{command} |"), len(text), where)

    def _read_nested(self, name: str, lines: Lines, size: int, where: Location | None) -> None:
        self._includes += 1
        self._included_size += size
        if len(self._nested) >= limits.MAX_INCLUDE_DEPTH:
            cause = f'"{name}" includes itself. ' if name in self._nested else ""
            problem = f"{cause}Includes nest deeper than the limit of {limits.MAX_INCLUDE_DEPTH}."
            raise UserError(problem, "Break the chain of `include` and `use` lines.", where)
        if self._includes > limits.MAX_INCLUDES or self._included_size > limits.MAX_INCLUDED_BYTES:
            raise UserError(
                f"Included files pass the limit of {limits.MAX_INCLUDES:,} files "
                f"or {limits.MAX_INCLUDED_BYTES >> 20} MiB in all.",
                "Look for files that include each other many times.",
                where,
            )
        self._nested.append(name)
        self._read_lines(lines)
        self._nested.pop()

    def _read_lines(self, lines: Lines) -> None:
        branches = Branches()
        while line := lines.next_logical():
            try:
                self._read_line(line, lines, branches)
            except UserError as error:
                if "\xa0" not in line.text or error.where != line.where:
                    raise
                remedy = f"The line has a no-break space, which is not a space. {error.remedy}"
                raise UserError(error.problem, remedy, error.where) from None
        branches.finish()

    def _read_line(self, line: Line, lines: Lines, branches: Branches) -> None:
        self._lines += 1
        self.trace.check_total(self._lines * limits.REFERENCES_PER_LINE, line.where)
        match = _STATEMENT.match(line.text)
        assert match, "every part of the pattern may be empty"
        first, more, operator, rest = match.groups()
        if operator == "=" and first.endswith("@") and not more:
            raise UserError("`@=` needs a space before it.", f"Write `{first[:-1]} @={rest}`.", line.where)
        keyword = first.lower()
        if keyword in _BRANCH_WORDS and not line.text.startswith(("=", ":"), len(first)):
            self._branch(keyword, line.text[len(first) :].strip(BLANKS), line.where, branches)
            return
        if operator == "@=" and not more:
            operator, rest = "=", _block(rest, line.where, lines)
        if not branches.active:
            return
        if operator == ":" and self._directive(keyword, more.strip(BLANKS), rest, line.where):
            return
        if not more and (operator == "=" or (operator == ":" and not self._statement)):
            self._assign(first, rest, line.where)
        elif self._statement:
            if not self._statement(line, lines):
                raise _not_understood(line, first, more, operator)
        elif operator or more or not first.startswith("["):
            raise _not_understood(line, first, more, operator)

    def _expand(self, text: str, where: Location) -> str:
        return self.table.expand(text, where, trace=self.trace).strip(BLANKS)

    def _assign(self, word: str, text: str, where: Location) -> None:
        name = self._expand(word, where) if "$" in word else word
        if self._statement and name.startswith(("+", "-")) and len(name) > 1:
            # `-Name =` unsets an attribute.
            name, text = f"MY.{name[1:]}", text if name[0] == "+" else ""
        if self._statement and name.lower() == "queue":
            raise UserError("`queue` takes no equals sign.", f"Write `queue {excerpt(text)}`.", where)
        if not NAME.fullmatch(name):
            raise UserError(
                f"{excerpt(name)!r} cannot be a name." if name else "The name is missing from this line.",
                "Write `name = value`, with only ASCII letters, digits, _ and . in the name.",
                where,
            )
        self.table.define(name, text, where, self.trace)

    def _branch(self, keyword: str, condition: str, where: Location, branches: Branches) -> None:
        if keyword == "else" and condition.lower().split()[:1] == ["if"]:
            keyword, condition = "elif", condition[len("if") :].strip(BLANKS)

        def decide() -> bool:
            if condition in ("", "!"):
                raise UserError(f"This `{keyword}` has no condition.", "Add one, such as `defined X`.", where)
            return holds(self._expand(condition, where), self._has_macro, self._has_template, where)

        branches.step(keyword, decide, where)

    def _has_macro(self, name: str) -> bool:
        self.trace.names.add(name.lower())
        definition = self.table.get(name)
        return bool(definition and definition.text)

    def _has_template(self, text: str) -> bool:
        category, _, name = text.partition(":")
        return self._templates is not None and self._templates.has(category, name)

    def _directive(self, keyword: str, options: str, rest: str, where: Location) -> bool:
        if keyword in ("include", "@include"):
            self._include(options, self._expand(rest, where), where)
        elif keyword == "use":
            self._use(options, rest, where)
        elif keyword == "error":
            message = self._expand(rest, where) or "This line stops the reading."
            raise UserError(message, "The file asks for this error; see the lines around it.", where)
        elif keyword == "warning":
            self.warnings.append(Notice(self._expand(rest, where), where=where))
        else:
            return False
        return True

    def _include(self, options: str, target: str, where: Location) -> None:
        match = re.fullmatch(r"(ifexists?\s*)?(?:(command|output)(?:\s+into\s+(.+))?)?", options, re.I)
        if not match or not target:
            raise UserError(
                "This `include` is not complete." if match else f'`include` has no option "{options}".',
                "Write `include : FILE`, `include ifexist : FILE` or `include command : PROGRAM`.",
                where,
            )
        optional, is_command, cache = match.groups()
        if cache:
            self._include_cached(target, self._expand(cache, where), where)
        elif is_command or target.endswith("|"):
            self.read_command(target.removesuffix("|").strip(BLANKS), where, optional=bool(optional))
        elif not optional or os.path.exists(os.path.join(self.table.cwd, target)):
            self.read_file(target, "included file", where)

    def _include_cached(self, command: str, cache: str, where: Location) -> None:
        from pybatchd.common.macros.command import command_output, save_output

        path = os.path.join(self.table.cwd, cache)
        if not os.path.exists(path):
            save_output(command_output(command, self.table.cwd, self.table.environment, where), path, where)
        self.read_file(cache, "included file", where)

    def _use(self, category: str, names: str, where: Location) -> None:
        if self._templates is None:
            raise UserError(
                f"`use {category}` is not supported in this kind of file.",
                "Put the template's lines in a file, and write `include : FILE`.",
                where,
            )
        for name, arguments in parse_uses(self._expand(names, where), where):
            text = fill_arguments(self._templates.text(category, name, where), arguments)
            self._read_nested(f"{category}:{name}", Lines(text, where.path, fixed=where), len(text), where)


def _block(tag: str, where: Location, lines: Lines) -> str:
    body: list[str] = []
    while line := lines.next_logical():
        if line.text == f"@{tag}":
            return "\n".join(body)
        body.append(line.text)
    raise UserError("This block is never closed.", f"End it with a line that has only `@{tag}`.", where)


def _not_understood(line: Line, first: str, more: str, operator: str) -> UserError:
    if operator == "=":
        name = excerpt(f"{first} {more.strip(BLANKS)}")
        return UserError(
            f'"{name}" cannot be a name.', "Write `name = value`, with no space in the name.", line.where
        )
    if first.lower() in ("include", "use"):
        example = "include : FILE" if first.lower() == "include" else "use CATEGORY : NAME"
        return UserError(f'"{excerpt(line.text)}" has no colon.', f"Write `{example}`.", line.where)
    return UserError(
        f'"{excerpt(line.text)}" has no equals sign after its name.',
        "Write `name = value`, or start the line with # to make it a comment.",
        line.where,
    )
