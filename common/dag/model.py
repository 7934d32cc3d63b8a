"""A workflow with its splices, includes and ALL_NODES lines worked in.

Paths are relative to the working folder of the process that loaded it, unless a field says otherwise.
Nodes are referred to by their index in `Dag.nodes`, which is the order of declaration.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import attrs

from pybatchd.common.base.errors import Location
from pybatchd.common.dag.kept_jobs import KeptJobs


class NodeKind(Enum):
    JOB = "JOB"
    # Runs another DAG file under a manager of its own. That file need not exist until the node starts.
    SUBDAG = "SUBDAG"
    # Runs last, however the others fared, and its result is the DAG's.
    FINAL = "FINAL"
    # Starts first and is removed at the end. Its result does not count.
    SERVICE = "SERVICE"
    # `check_dag` accepts this kind, but `load_dag` refuses it.
    PROVISIONER = "PROVISIONER"

    @property
    def is_ordinary(self) -> bool:
        """Only these have dependencies and categories, or count as ALL_NODES."""
        return self is NodeKind.JOB or self is NodeKind.SUBDAG


class Description(NamedTuple):
    """A submit description written in the DAG file, line for line. It often has no `queue`."""

    text: str
    # The location of the text's first line.
    where: Location


class Variable(NamedTuple):
    """A macro for the node's submit description. `+X` is given as `My.X`.

    The value is unquoted and unescaped. `$(JOB)`, `$(RETRY)` and other macros in it are not expanded.
    """

    name: str
    value: str
    # True: defined after the description, so it wins. False: before. None: as DAGMAN_DEFAULT_APPEND_VARS.
    append: bool | None


class Deferral(NamedTuple):
    """A script that exits with `status` has not failed, and runs again after `delay_s`."""

    status: int
    delay_s: int


class Capture(NamedTuple):
    """Where SCRIPT DEBUG appends a script's output: `file`, relative to the node's directory."""

    file: str
    stdout: bool
    stderr: bool


class Script(NamedTuple):
    """A PRE, POST or HOLD script. It runs in the node's directory, to which `executable` is relative.

    The manager replaces each argument that is wholly a macro, in any letter case: see `script_macros`.
    """

    executable: str
    arguments: tuple[str, ...]
    defer: Deferral | None
    capture: Capture | None
    where: Location


class Retry(NamedTuple):
    """A failed node runs again, scripts included, up to `times` times, unless its result is `unless_exit`."""

    times: int = 0
    unless_exit: int | None = None


class Abort(NamedTuple):
    """A node result of `status` stops the DAG, without retries. It exits with `exit_code`, or `status`."""

    status: int
    exit_code: int | None


@attrs.define
class Node:
    # The name includes those of its splices, as in "S+T+A". Letter case counts.
    name: str
    kind: NodeKind
    # The submit file, or a SUBDAG's DAG file, relative to `directory`. Unused if there is a `description`.
    file: str
    description: Description | None
    # Where the job is submitted from and the scripts run.
    directory: str
    where: Location
    # No job is submitted, and it counts as a success. The scripts still run.
    noop: bool = False
    # Finished before the DAG starts: nothing of it runs.
    done: bool = False
    # Those of its jobs that succeeded in an earlier run, which did not finish the node.
    succeeded_jobs: KeptJobs | None = None
    # No name appears twice.
    variables: tuple[Variable, ...] = ()
    pre: Script | None = None
    post: Script | None = None
    # Runs when a job of the node is held. Its result does not count.
    hold: Script | None = None
    # If PRE exits with this, the node succeeds without its job and its POST script.
    pre_skip: int | None = None
    retry: Retry = attrs.field(default=Retry())
    abort: Abort | None = None
    # Higher goes first among ready nodes, and is the jobs' JobPrio. Children do not inherit it.
    priority: int = 0
    # A key of `Dag.category_limits`, if the category has a limit.
    category: str | None = None


class Dependency(NamedTuple):
    """Every child waits for every parent. Neither side is empty or has repeats, but two may overlap."""

    parents: tuple[int, ...]
    children: tuple[int, ...]


class StatusFile(NamedTuple):
    """NODE_STATUS_FILE: written at most every `interval_s`, and only on a change unless `always_update`."""

    path: str
    interval_s: int
    always_update: bool


class DotFile(NamedTuple):
    """DOT: the graph for Graphviz, with the text of the file `header` after its opening line."""

    path: str
    # Written again whenever a node changes state.
    update: bool
    # If False, each version goes to a new file: path.0, path.1...
    overwrite: bool
    header: str | None


@attrs.define
class Dag:
    path: str
    nodes: list[Node] = attrs.Factory(list)
    index_of: dict[str, int] = attrs.Factory(dict)
    dependencies: list[Dependency] = attrs.Factory(list)
    final: int | None = None
    # MAXJOBS: the most nodes of a category with jobs in the queue. A splice's own are named "S+name",
    # and one that starts with "+" is shared by all. A limit of 0 lets none start.
    category_limits: dict[str, int] = attrs.Factory(dict)
    splice_count: int = 0
    # CONFIG: a file in the config language, which exists but has not been read.
    config_file: str | None = None
    # ENV SET, and the names (perhaps with `*`) that ENV GET copies from the submitter: for the manager's job.
    environment: dict[str, str] = attrs.Factory(dict)
    inherited_variables: list[str] = attrs.Factory(list)
    # SET_JOB_ATTR: attributes of the manager's job, as the right sides of `+Name =` lines in a submit file.
    job_attributes: dict[str, str] = attrs.Factory(dict)
    status_file: StatusFile | None = None
    jobstate_log: str | None = None
    dot_file: DotFile | None = None
    # The further files of a run of several DAG files.
    more_paths: Sequence[str] = ()

    @property
    def rescue_stem(self) -> str:
        """What the names of rescue files start with. Several files must not use those of the first alone."""
        return f"{self.path}_multi" if self.more_paths else self.path

    @property
    def counted_nodes(self) -> int:
        """The number of nodes that progress reports count, which leaves out SERVICE nodes."""
        return sum(node.kind is not NodeKind.SERVICE for node in self.nodes)
