"""Finds the mistakes in a DAG's submit files, scripts and sub-DAGs before anything runs."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

from pybatchd.common.dag.loading import check_dag
from pybatchd.common.dag.model import Dag, Node, NodeKind
from pybatchd.common.dag.node_jobs import Circumstances, description_of, expand_node
from pybatchd.common.dag.problems import as_one_error
from pybatchd.common.dag.settings import Settings
from pybatchd.common.errors import Notice, UserError, in_reading_order
from pybatchd.common.job.codes import Universe
from pybatchd.common.paths import resolve
from pybatchd.common.submit import Context

# Nodes beyond these are checked when their turn comes.
MAX_VARIANTS_OF_A_DESCRIPTION = 1000

_NODES_OWN_NAME = re.compile(r"\((?:job|node_name|dag_node_name)\b", re.I)
_MAY_APPEAR = "The node fails unless an earlier node or script sees to this."


def check_nodes(dag: Dag, settings: Settings, context: Context) -> list[Notice]:
    """Gives the warnings, or raises one UserError that lists every mistake."""
    preflight = _Preflight(settings, context)
    preflight.check(dag)
    if preflight.errors:
        raise as_one_error(in_reading_order(preflight.errors.values()))
    return in_reading_order(preflight.warnings.values())


class _Preflight:
    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings = settings
        self._context = context
        # One of each kind for a line, however many nodes use it.
        self.errors: dict[Hashable, Notice] = {}
        self.warnings: dict[Hashable, Notice] = {}
        self._texts: dict[Hashable, str] = {}
        self._variants: dict[Hashable, set[Hashable]] = {}
        self._seen_paths: set[str] = set()
        self._subdags: list[Dag] = []

    def check(self, top: Dag) -> None:
        self._check_dag(top, is_inner=False)
        while self._subdags:
            self._check_dag(self._subdags.pop(), is_inner=True)

    def _check_dag(self, dag: Dag, is_inner: bool) -> None:
        children = {child for dependency in dag.dependencies for child in dependency.children}
        for index, node in enumerate(dag.nodes):
            if node.done:
                continue
            self._check_scripts(node)
            comes_later = is_inner or index in children or bool(node.pre) or index == dag.final
            if node.kind is NodeKind.SUBDAG and not node.noop:
                self._check_subdag(node, comes_later)
            elif not node.noop:
                self._check_job(node, comes_later)

    def _check_scripts(self, node: Node) -> None:
        for script in filter(None, (node.pre, node.post, node.hold)):
            path = resolve(node.directory, script.executable)
            if path not in self._seen_paths and not os.access(path, os.X_OK):
                fault = "is not marked executable" if os.path.exists(path) else "does not exist"
                self.warnings[path] = Notice(f'The script "{path}" {fault}.', _MAY_APPEAR, script.where)
            self._seen_paths.add(path)

    def _check_subdag(self, node: Node, comes_later: bool) -> None:
        path = resolve(node.directory, node.file)
        if not os.path.exists(path) or (comes_later and not os.path.getsize(path)):
            error = UserError(f'There is no DAG in "{path}".', "Check its name.", node.where)
            self._report(node, error, may_mend=comes_later)
        elif (real_path := os.path.realpath(path)) not in self._seen_paths:
            self._seen_paths.add(real_path)
            report = check_dag(node.file, node.directory)
            self.errors.update({fault: fault for fault in report.faults() + report.unsupported})
            self.warnings.update({notice: notice for notice in report.warnings})
            self._subdags.append(report.dag)

    def _check_job(self, node: Node, comes_later: bool) -> None:
        source = node.description or (node.directory, node.file)
        try:
            if source not in self._texts:
                self._texts[source] = description_of(node)
            text = self._texts[source]
            if self._is_new_variant(node, source, text, comes_later):
                _, notices = expand_node(node, text, 1, Circumstances(), self._settings, self._context)
                for notice in notices:
                    self.warnings.setdefault((notice.where, notice.remedy), notice)
        except UserError as error:
            mistake = (
                self._mistake_in_text(node, self._texts.get(source, ""), error) if comes_later else error
            )
            self._report(node, mistake or error, may_mend=mistake is None)

    def _is_new_variant(self, node: Node, source: Hashable, text: str, comes_later: bool) -> bool:
        variants = self._variants.setdefault(source, set())
        if len(variants) >= MAX_VARIANTS_OF_A_DESCRIPTION:
            return False
        texts = (text, *(variable.value for variable in node.variables))
        name = node.name if any(map(_NODES_OWN_NAME.search, texts)) else None
        known = len(variants)
        variants.add((node.directory, node.variables, name, comes_later))
        return len(variants) > known

    def _mistake_in_text(self, node: Node, text: str, found: UserError) -> UserError | None:
        """What is wrong with a description whichever files exist by the time that it is submitted."""
        if not text.strip():
            return None
        blind = self._context._replace(
            check_files=False, appended=["transfer_executable = false", "initialdir ="]
        )
        try:
            cluster, _ = expand_node(node, text, 1, Circumstances(), self._settings, blind)
        except UserError as error:
            # Without a cause it has no jobs, as when `queue matching` finds no file yet.
            return error if error.__cause__ and not _is_about_a_missing_file(error) else None
        return None if cluster.ad["JobUniverse"] in list(Universe) else found

    def _report(self, node: Node, error: UserError, may_mend: bool) -> None:
        notice = Notice(f"Node {node.name}: {error.problem}", error.remedy, error.where)
        if may_mend:
            self.warnings.setdefault((error.where, error.remedy), notice._replace(remedy=_MAY_APPEAR))
        else:
            self.errors.setdefault((error.where, error.remedy), notice)


def _is_about_a_missing_file(error: BaseException | None) -> bool:
    while error and not isinstance(error, FileNotFoundError):
        error = error.__context__
    return error is not None
