"""Reads a DAG file and those that it inserts, each once.

The size of the whole is known before anything is expanded, so a few files that splice each other into
billions of nodes are refused at once.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.base.paths import resolve
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.problems import Problems
from pybatchd.common.dag.statements import Insert, Statement
from pybatchd.common.dag.syntax import parse_statements

MAX_COMMANDS = 5_000_000
MAX_NESTING = 100


class Source(NamedTuple):
    """One parsed DAG file, with the files that it inserts."""

    statements: list[Statement]
    # What each INCLUDE and SPLICE line leads to, unless that could not be read.
    inserted: dict[Location, Source]
    # The number of commands and the depth of nesting both include the inserted files.
    commands: int
    nesting: int


class SourceReader:
    def __init__(self, problems: Problems, allow_plus: bool, files: FileCache) -> None:
        self._files = files
        self._problems = problems
        self._allow_plus = allow_plus
        self._known: dict[tuple[str, str], Source] = {}
        self._being_inserted: dict[str, str] = {}

    def read(self, path: str, folder: str) -> Source:
        """Parse a file whose paths are relative to `folder`. Raise UserError if it cannot be read."""
        statements = parse_statements(
            self._files.read(path, "DAG file"), path, self._problems, self._allow_plus
        )
        inserted: dict[Location, Source] = {}
        commands, nesting = len(statements), 0
        for statement in statements:
            if isinstance(statement, Insert) and (source := self._follow(statement, folder)):
                inserted[statement.where] = source
                commands += source.commands
                nesting = max(nesting, source.nesting + 1)
                self._check_limits(commands, nesting, statement.where)
        self._check_limits(commands, nesting, Location(path))
        return Source(statements, inserted, commands, nesting)

    def _follow(self, insert: Insert, folder: str) -> Source | None:
        folder = resolve(folder, insert.directory)
        path = resolve(folder, insert.file)
        key = real_path, _ = os.path.realpath(path), os.path.realpath(folder)
        if real_path in self._being_inserted:
            chain = list(self._being_inserted.values())[list(self._being_inserted).index(real_path) :]
            loop = " -> ".join([*chain, path])
            self._problems.error(insert.where, f"The files insert each other: {loop}.", "Break the loop.")
            return None
        if key not in self._known:
            self._being_inserted[real_path] = path
            self._check_limits(0, len(self._being_inserted), insert.where)
            try:
                self._known[key] = self.read(path, folder)
            except UserError as error:
                self._problems.error(error.where or insert.where, error.problem, error.remedy)
            del self._being_inserted[real_path]
        return self._known.get(key)

    def _check_limits(self, commands: int, nesting: int, where: Location) -> None:
        if commands > MAX_COMMANDS:
            problem = f"With its splices and includes, the DAG has more than {MAX_COMMANDS:,} commands."
        elif nesting > MAX_NESTING:
            problem = f"Splices and includes are nested more than {MAX_NESTING} deep."
        else:
            return
        raise self._problems.stop(where, problem, "Move parts of it into SUBDAG EXTERNAL nodes.")
