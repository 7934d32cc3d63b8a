"""Turns statements into a Dag: looks up names, and works in splices and ALL_NODES."""

from __future__ import annotations

from collections.abc import Iterable
from string import digits

import attrs

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.base.paths import resolve
from pybatchd.common.dag.dag_options import DagWideCommands
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.model import Dag, Dependency, Description, Node, NodeKind, Variable
from pybatchd.common.dag.pins import Pins, connect
from pybatchd.common.dag.problems import MAX_NAMES_TO_GUESS_FROM, Problems, did_you_mean, quoted
from pybatchd.common.dag.sources import Source
from pybatchd.common.dag.statements import (
    ALL_NODES,
    Connect,
    DeclareDescription,
    DeclareNode,
    Insert,
    LimitCategory,
    Link,
    Pin,
    SetOnDag,
    SetOnNode,
)

# One short line can reach every node, through ALL_NODES or a splice's name.
MAX_NODE_REFERENCES = 20_000_000
MAX_NAME_CHARS = 256 * 2**20
_MAX_UNUSED_LIMITS_REPORTED = 20
_FIELDS_OF_ORDINARY_NODES = ("category", "done", "abort")


@attrs.frozen
class _SpliceEnds:
    """The nodes of a splice that have no parents in it, those that have no children in it, and its pins."""

    first: tuple[int, ...]
    last: tuple[int, ...]
    input_pins: Pins
    output_pins: Pins


@attrs.define
class _Scope:
    """A main DAG file or one splice, with the files that it includes."""

    prefix: str
    folder: str
    is_splice: bool = False
    ordinary_nodes: list[int] = attrs.Factory(list)
    splices: dict[str, _SpliceEnds] = attrs.Factory(dict)
    descriptions: dict[str, Description] = attrs.Factory(dict)
    # These statements are applied last, because they may name nodes that are declared further down.
    postponed: list[Link | Connect | Pin | SetOnNode | LimitCategory] = attrs.Factory(list)
    input_pins: Pins = attrs.Factory(dict)
    output_pins: Pins = attrs.Factory(dict)
    # All PARENT lines with the same splice on one side become one dependency, to list its nodes only once.
    after_splice: dict[str, dict[int, None]] = attrs.Factory(dict)
    before_splice: dict[str, dict[int, None]] = attrs.Factory(dict)

    def category(self, name: str) -> str:
        return self.prefix + name if self.is_splice and not name.startswith("+") else name


class Builder:
    """Fills `dag`. A bad line is left out, with an error in `problems`."""

    def __init__(self, dag: Dag, problems: Problems, files: FileCache) -> None:
        self._dag = dag
        self._problems = problems
        self._dag_wide = DagWideCommands(dag, problems, files)
        self._references = 0
        self._name_chars = 0
        self._later_variables: dict[int, dict[str, Variable]] = {}
        self._limit_lines: dict[str, Location] = {}

    def build(self, sources: list[tuple[Source, str]]) -> None:
        """Add each DAG file, given with its folder. With several, nodes are named "0.A", "1.A" and so on."""
        for number, (source, folder) in enumerate(sources):
            self._build_scope(source, _Scope(f"{number}." if len(sources) > 1 else "", folder))
        for index, variables in self._later_variables.items():
            self._dag.nodes[index].variables = tuple(variables.values())
        if self._limit_lines:
            self._check_category_limits()

    def _check_category_limits(self) -> None:
        """Report each MAXJOBS whose category no node has, since a misspelt one would limit nothing."""
        used = {node.category for node in self._dag.nodes if node.category}
        unlimited = sorted(used - self._limit_lines.keys())[:MAX_NAMES_TO_GUESS_FROM]
        unused = [category for category in self._limit_lines if category not in used]
        for category in unused[:_MAX_UNUSED_LIMITS_REPORTED]:
            where, problem = self._limit_lines[category], f"No node has the category {quoted(category)}."
            # A generated DAG may have stage1 to stage9, of which some are empty.
            others = (name for name in unlimited if name.rstrip(digits) != category.rstrip(digits))
            if guess := did_you_mean(category, others):
                self._problems.refuse(where, problem, guess)
            else:
                self._problems.warn(where, problem, "Give it to nodes with CATEGORY lines.")

    def _build_scope(self, source: Source, scope: _Scope) -> None:
        first_node = len(self._dag.nodes)
        self._declare(source, scope)
        for statement in scope.postponed:
            if isinstance(statement, Link):
                self._link(statement, scope)
            elif isinstance(statement, SetOnNode):
                self._set_on_nodes(statement, scope)
            elif isinstance(statement, Connect):
                self._connect(statement, scope)
            elif isinstance(statement, Pin):
                pins = scope.input_pins if statement.is_input else scope.output_pins
                nodes = self._side([statement.node], statement.where, scope, not statement.is_input)
                pins.setdefault(statement.number, {}).update(nodes)
            else:
                # Splices are finished by now, so an outer limit replaces theirs.
                self._dag.category_limits[scope.category(statement.category)] = statement.limit
                self._limit_lines[scope.category(statement.category)] = statement.where
        for name, children in scope.after_splice.items():
            self._depend(scope.splices[name].last, tuple(children))
        for name, parents in scope.before_splice.items():
            self._depend(tuple(parents), scope.splices[name].first)
        for node in self._dag.nodes[first_node:] if scope.descriptions else ():
            if node.description is None and node.kind is not NodeKind.SUBDAG:
                node.description = scope.descriptions.get(node.file)

    def _declare(self, source: Source, scope: _Scope) -> None:
        for statement in source.statements:
            if isinstance(statement, DeclareNode):
                self._add_node(statement, scope)
            elif isinstance(statement, (Link, SetOnNode, LimitCategory, Connect, Pin)):
                scope.postponed.append(statement)
            elif isinstance(statement, DeclareDescription):
                self._add_description(statement, scope)
            elif isinstance(statement, SetOnDag):
                self._dag_wide.apply(statement, scope.folder, in_splice=scope.is_splice)
            elif inserted := source.inserted.get(statement.where):
                if statement.splice:
                    self._add_splice(statement, inserted, scope)
                else:
                    self._declare(inserted, scope)

    def _is_free(self, name: str, where: Location, scope: _Scope) -> bool:
        index = self._dag.index_of.get(scope.prefix + name)
        if index is None and name not in scope.splices:
            return True
        holder = "a splice" if index is None else f"the node at {self._dag.nodes[index].where}"
        self._problems.error(where, f"The name {quoted(name)} belongs to {holder}.", "Rename one of them.")
        return False

    def _add_node(self, line: DeclareNode, scope: _Scope) -> None:
        if not self._is_free(line.name, line.where, scope):
            return
        index = len(self._dag.nodes)
        if line.kind.is_ordinary:
            scope.ordinary_nodes.append(index)
        elif not self._admit_special(line, index, scope):
            return
        folder = resolve(scope.folder, line.directory) if line.directory else scope.folder
        name, done = scope.prefix + line.name, line.done and line.kind.is_ordinary
        self._count_characters(len(name) + (len(folder) if line.directory else 0), line.where)
        self._dag.index_of[name] = index
        self._dag.nodes.append(
            Node(name, line.kind, line.file, line.description, folder, line.where, line.noop, done)
        )

    def _admit_special(self, line: DeclareNode, index: int, scope: _Scope) -> bool:
        if line.kind is NodeKind.FINAL and scope.is_splice:
            self._problems.error(line.where, "A splice cannot have a FINAL node.", "Move it to the main DAG.")
            return False
        if line.kind is not NodeKind.SERVICE and not self._dag_wide.claim(line.kind.value, line.where):
            self._problems.error(line.where, f"There is already a {line.kind.value} node.", "Keep only one.")
            return False
        if line.kind is NodeKind.FINAL:
            self._dag.final = index
        elif line.kind is NodeKind.PROVISIONER:
            self._problems.refuse(
                line.where, "PROVISIONER is not supported.", "Use a SERVICE node or a first JOB."
            )
        if line.done:
            self._problems.refuse(line.where, f"A {line.kind.value} node cannot be DONE.", "Write NOOP.")
        return True

    def _add_description(self, line: DeclareDescription, scope: _Scope) -> None:
        if scope.descriptions.setdefault(line.name, line.description) != line.description:
            problem = f"An earlier description is named {quoted(line.name)} too."
            self._problems.refuse(line.where, problem, "Rename one of them.")

    def _add_splice(self, line: Insert, source: Source, scope: _Scope) -> None:
        if not self._is_free(line.splice, line.where, scope):
            return
        dag = self._dag
        first_node, first_dependency = len(dag.nodes), len(dag.dependencies)
        inner_scope = _Scope(f"{scope.prefix}{line.splice}+", resolve(scope.folder, line.directory), True)
        self._count_characters(len(inner_scope.prefix) + len(inner_scope.folder), line.where)
        self._build_scope(source, inner_scope)
        nodes = [index for index in range(first_node, len(dag.nodes)) if dag.nodes[index].kind.is_ordinary]
        inner = dag.dependencies[first_dependency:]
        children = {index for dependency in inner for index in dependency.children}
        parents = {index for dependency in inner for index in dependency.parents}
        self._count(len(nodes), line.where)
        scope.splices[line.splice] = _SpliceEnds(
            first=tuple(index for index in nodes if index not in children),
            last=tuple(index for index in nodes if index not in parents),
            input_pins=inner_scope.input_pins,
            output_pins=inner_scope.output_pins,
        )
        dag.splice_count += 1

    def _link(self, line: Link, scope: _Scope) -> None:
        parent_splice = scope.splices.get(line.parents[0]) if len(line.parents) == 1 else None
        child_splice = scope.splices.get(line.children[0]) if len(line.children) == 1 else None
        if parent_splice and not (child_splice and len(child_splice.first) > len(parent_splice.last)):
            children = self._side(line.children, line.where, scope, as_parents=False)
            scope.after_splice.setdefault(line.parents[0], {}).update(children)
            return
        parents = self._side(line.parents, line.where, scope, as_parents=True)
        if child_splice:
            scope.before_splice.setdefault(line.children[0], {}).update(parents)
        else:
            self._depend(
                tuple(parents), tuple(self._side(line.children, line.where, scope, as_parents=False))
            )

    def _connect(self, line: Connect, scope: _Scope) -> None:
        try:
            for name in (line.parent_splice, line.child_splice):
                if name not in scope.splices:
                    raise UserError(f"There is no splice named {quoted(name)}.", "Join nodes with PARENT.")
            first, second = scope.splices[line.parent_splice], scope.splices[line.child_splice]
            sides = (second.first, *first.output_pins.values(), *second.input_pins.values())
            self._count(sum(map(len, sides)), line.where)
            self._dag.dependencies += connect(self._dag, first.output_pins, second.input_pins, second.first)
        except UserError as error:
            self._problems.error(line.where, error.problem, error.remedy)

    def _depend(self, parents: tuple[int, ...], children: tuple[int, ...]) -> None:
        if parents and children:
            self._dag.dependencies.append(Dependency(parents, children))

    def _side(
        self, names: Iterable[str], where: Location, scope: _Scope, as_parents: bool
    ) -> dict[int, None]:
        side: dict[int, None] = {}
        for name in names:
            if splice := scope.splices.get(name):
                ends = splice.last if as_parents else splice.first
                self._count(len(ends), where)
                side.update(dict.fromkeys(ends))
            elif (index := self._find(name, where, scope)) is not None:
                kind = self._dag.nodes[index].kind
                if kind.is_ordinary:
                    side[index] = None
                else:
                    problem = f"The {kind.value} node {quoted(name)} cannot have parents or children."
                    self._problems.error(where, problem, "Take it out of this line.")
        self._count(len(side), where)
        return side

    def _find(self, name: str, where: Location, scope: _Scope) -> int | None:
        index = self._dag.index_of.get(scope.prefix + name)
        if index is None:
            self._problems.error(where, f"There is no node named {quoted(name)}.", self._hint(name, scope))
        return index

    def _hint(self, name: str, scope: _Scope) -> str:
        if name.startswith("#"):
            return "Put a comment on a line of its own."
        guess = ""
        if len(scope.ordinary_nodes) * (len(self._problems.errors) // 20 + 1) <= MAX_NAMES_TO_GUESS_FROM:
            known = (self._dag.nodes[index].name.removeprefix(scope.prefix) for index in scope.ordinary_nodes)
            guess = did_you_mean(name, known)
        return guess or "Declare it with JOB. Letter case counts."

    def _set_on_nodes(self, line: SetOnNode, scope: _Scope) -> None:
        value = line.value
        indexes = self._targets(line, scope)
        if line.field == "variables":
            assert isinstance(value, tuple)
            variables = {v.name.lower(): v for v in value if isinstance(v, Variable)}
            self._count(len(indexes) * len(variables), line.where)
            self._add_variables(indexes, variables)
            return
        if isinstance(value, str):
            value = scope.category(value)
        self._count(len(indexes), line.where)
        for index in indexes:
            setattr(self._dag.nodes[index], line.field, value)

    def _add_variables(self, indexes: list[int], variables: dict[str, Variable]) -> None:
        shared = tuple(variables.values())
        for index in indexes:
            node = self._dag.nodes[index]
            if not node.variables:
                node.variables = shared
                continue
            if index not in self._later_variables:
                self._later_variables[index] = {
                    variable.name.lower(): variable for variable in node.variables
                }
            self._later_variables[index].update(variables)

    def _targets(self, line: SetOnNode, scope: _Scope) -> list[int]:
        if line.node.upper() == ALL_NODES:
            return scope.ordinary_nodes
        if line.node in scope.splices:
            problem = f"{line.keyword} cannot apply to the splice {quoted(line.node)}."
            self._problems.error(
                line.where, problem, "Put the line in the spliced file, or use SUBDAG EXTERNAL."
            )
            return []
        index = self._find(line.node, line.where, scope)
        if index is None:
            return []
        kind = self._dag.nodes[index].kind
        if line.field in _FIELDS_OF_ORDINARY_NODES and not kind.is_ordinary:
            problem = f"{line.keyword} cannot apply to a {kind.value} node."
            self._problems.refuse(line.where, problem, "Remove the line.")
            return []
        return [index]

    def _count_characters(self, characters: int, where: Location) -> None:
        """Limit the total size of names, since each node of a splice repeats its name and folder."""
        self._name_chars += characters
        if self._name_chars > MAX_NAME_CHARS:
            problem = f"The nodes' names and folders have more than {MAX_NAME_CHARS:,} characters in all."
            raise self._problems.stop(where, problem, "Shorten the names of splices.")

    def _count(self, references: int, where: Location) -> None:
        self._references += references
        if self._references > MAX_NODE_REFERENCES:
            problem = f"The DAG's lines refer to nodes more than {MAX_NODE_REFERENCES:,} times in all."
            raise self._problems.stop(where, problem, "Move parts of it into SUBDAG EXTERNAL nodes.")
