"""What one line of a DAG file says, before its names are looked up."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pybatchd.common.base.errors import Location
from pybatchd.common.dag.model import (
    Abort,
    Description,
    DotFile,
    NodeKind,
    Retry,
    Script,
    StatusFile,
    Variable,
)

ALL_NODES = "ALL_NODES"

NodeField = Literal[
    "pre", "post", "hold", "pre_skip", "retry", "abort", "priority", "category", "done", "variables"
]


class DeclareNode(NamedTuple):
    where: Location
    kind: NodeKind
    name: str
    file: str
    description: Description | None
    directory: str
    noop: bool
    done: bool


class DeclareDescription(NamedTuple):
    where: Location
    name: str
    description: Description


class Insert(NamedTuple):
    """INCLUDE, or a SPLICE if it has a name."""

    where: Location
    file: str
    splice: str = ""
    directory: str = ""


class Link(NamedTuple):
    """A PARENT ... CHILD ... line."""

    where: Location
    parents: tuple[str, ...]
    children: tuple[str, ...]


class Connect(NamedTuple):
    where: Location
    parent_splice: str
    child_splice: str


class Pin(NamedTuple):
    """A PIN_IN or PIN_OUT line."""

    where: Location
    is_input: bool
    node: str
    number: int


class SetOnNode(NamedTuple):
    """Sets a field of the named `Node`. Variables are added to those that it already has."""

    where: Location
    keyword: str
    node: str
    field: NodeField
    value: Script | Retry | Abort | int | str | tuple[Variable, ...]


class LimitCategory(NamedTuple):
    where: Location
    category: str
    limit: int


class ConfigFile(NamedTuple):
    path: str


class JobstateLog(NamedTuple):
    path: str


class JobAttribute(NamedTuple):
    name: str
    text: str


class Environment(NamedTuple):
    given: dict[str, str]
    inherited: list[str]


class SetOnDag(NamedTuple):
    where: Location
    keyword: str
    value: ConfigFile | JobstateLog | JobAttribute | Environment | StatusFile | DotFile


Statement = (
    DeclareNode | DeclareDescription | Insert | Link | Connect | Pin | SetOnNode | LimitCategory | SetOnDag
)
