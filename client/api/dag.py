"""Builds a DAG file, with each node's submit description inside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pybatchd.api.argument_types import check_types
from pybatchd.api.submit_description import submit_lines
from pybatchd.api.values import Value, whole_number
from pybatchd.common.base.errors import UserError
from pybatchd.common.dag.file_cache import replace_file

_NODE_NAME = re.compile(r"\w[\w.-]*")


class Dag:
    """Builds a DAG. A node can depend only on nodes that were added before it, so there can be no cycle."""

    def __init__(self) -> None:
        self._nodes: dict[str, str] = {}

    def add(
        self, name: str, /, *, after: str | Iterable[str] = (), retries: int = 0, **keywords: Value | None
    ) -> str:
        """Add a node of one job, described as for `Pool.submit`. Returns its name, for `after`."""
        check_types(locals())
        parents = [after] if isinstance(after, str) else list(after)
        if not _NODE_NAME.fullmatch(name):
            raise UserError(f"{name!r} cannot be a node's name.", "Use letters, digits and _ . -")
        if name in self._nodes:
            raise UserError(f"the DAG has a node {name} already.", "Give this one another name.")
        if unknown := [parent for parent in parents if parent not in self._nodes]:
            raise UserError(f"{name} comes after {unknown[0]!r}, which is not a node.", "Add that one first.")
        retries = whole_number("retries", retries, "a count")
        lines = [f"JOB {name} {{", *(_line(*each) for each in submit_lines(keywords)), "}"]
        lines += [f"RETRY {name} {retries}"] if retries else []
        lines += [f"PARENT {' '.join(parents)} CHILD {name}"] if parents else []
        self._nodes[name] = "\n".join(lines) + "\n"
        return name

    def write(self, path: str | os.PathLike[str], /) -> Path:
        """Write the file that `Pool.submit_dag` and pysubmit_dag take. Returns its path."""
        check_types(locals())
        replace_file(os.fspath(path), "\n".join(self._nodes.values()))
        return Path(path)


def _line(name: str, text: str) -> str:
    if "\n" in text or "\r" in text or text.rstrip().endswith("\\"):
        problem = f"{name} has a line break or ends in a backslash, which a DAG file cannot hold."
        raise UserError(problem, "Put the text in a file of its own.")
    return f"    {name} = {text}"
