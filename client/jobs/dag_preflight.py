"""Finds the mistakes in a DAG's submit files, scripts and sub-DAGs before anything runs.

A mistake is an error only if the DAG is sure to fail for it. It is a warning if something that runs earlier
may change the node's files, or if the DAG may succeed although the node fails.
"""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

from pybatchd.common.base.errors import Notice, UserError, in_reading_order
from pybatchd.common.base.paths import resolve
from pybatchd.common.dag.loading import check_dag
from pybatchd.common.dag.model import Dag, Node, NodeKind
from pybatchd.common.dag.node_jobs import NodeMacros, description_of, expand_node
from pybatchd.common.dag.problems import as_one_error
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.submit import Context

# Further nodes that use one description are checked only when they are submitted.
MAX_VARIANTS_OF_A_DESCRIPTION = 1000

_NODES_OWN_NAME = re.compile(r"\((?:job|node_name|dag_node_name)\b", re.I)
# A description that matches this depends on other files, or on how the run goes.
_DEPENDS_ON_THE_RUN = re.compile(
    r"^\s*(?:@?include\b|queue\b.*\b(?:from|matching)\b)|\((?:retry|dag_\w+|failed_count|dagmanjobid)\b",
    re.I | re.M,
)
_MAY_APPEAR = "The node fails unless an earlier node or script sees to this."
_MAY_NOT_MATTER = "The node's job will not be submitted, though the DAG may succeed without it."


def check_nodes(dag: Dag, settings: DagSettings, context: Context) -> list[Notice]:
    """Return the warnings, or raise one UserError that lists every mistake."""
    preflight = _Preflight(settings, context)
    preflight.check(dag)
    if preflight.errors:
        raise as_one_error(in_reading_order(preflight.errors.values()))
    return in_reading_order(preflight.warnings.values())


class _Preflight:
    def __init__(self, settings: DagSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        # Each problem is kept once for its line, however many nodes use that line.
        self.errors: dict[Hashable, Notice] = {}
        self.warnings: dict[Hashable, Notice] = {}
        self._texts: dict[Hashable, str] = {}
        self._variants: dict[Hashable, set[Hashable]] = {}
        self._seen: set[Hashable] = set()
        self._subdags: list[Dag] = []

    def check(self, top: Dag) -> None:
        self._check_dag(top, is_inner=False)
        while self._subdags:
            self._check_dag(self._subdags.pop(), is_inner=True)

    def _check_dag(self, dag: Dag, is_inner: bool) -> None:
        """Check each node.

        A sub-DAG's nodes draw only warnings, as it has its own settings and rescue file.
        """
        children = {child for dependency in dag.dependencies for child in dependency.children}
        for index, node in enumerate(dag.nodes):
            if node.done:
                continue
            self._check_scripts(node)
            if node.noop:
                continue
            comes_later = is_inner or index in children or self._may_follow_another(dag, node)
            must_succeed = not (is_inner or _may_fail_harmlessly(dag, node))
            if node.kind is NodeKind.SUBDAG:
                self._check_subdag(node, comes_later, must_succeed)
            else:
                self._check_job(node, comes_later, must_succeed)

    def _may_follow_another(self, dag: Dag, node: Node) -> bool:
        """Return whether a script, or a node that is not its parent, may run before the node is submitted."""
        waits_its_turn = self._settings.max_jobs or node.category in dag.category_limits or node.retry.times
        return bool(node.pre or node.kind is NodeKind.FINAL or (waits_its_turn and len(dag.nodes) > 1))

    def _check_scripts(self, node: Node) -> None:
        for script in filter(None, (node.pre, node.post, node.hold)):
            path = resolve(node.directory, script.executable)
            if path not in self._seen and not os.access(path, os.X_OK):
                fault = "is not marked executable" if os.path.exists(path) else "does not exist"
                self.warnings[path] = Notice(f'The script "{path}" {fault}.', _MAY_APPEAR, script.where)
            self._seen.add(path)

    def _check_subdag(self, node: Node, comes_later: bool, must_succeed: bool) -> None:
        path = resolve(node.directory, node.file)
        key = (os.path.realpath(path), os.path.realpath(node.directory), comes_later, must_succeed)
        if not os.path.exists(path) or (comes_later and not os.path.getsize(path)):
            missing = Notice(f'There is no DAG in "{path}".', "Check its name.", node.where)
            self._report(node, missing, comes_later, must_succeed)
        elif key not in self._seen:
            self._seen.add(key)
            report = check_dag(node.file, node.directory)
            for fault in report.faults() + report.refusals:
                self._report(node, fault, comes_later, must_succeed)
            self.warnings.update({notice: notice for notice in report.warnings})
            self._subdags.append(report.dag)

    def _check_job(self, node: Node, comes_later: bool, must_succeed: bool) -> None:
        source = node.description or (node.directory, node.file)
        try:
            if source not in self._texts:
                self._texts[source] = description_of(node)
            text = self._texts[source]
            if self._is_new_variant(node, source, text, (comes_later, must_succeed)):
                for notice in expand_node(
                    node, text, 1, NodeMacros(), self._settings, self._context
                ).warnings:
                    self.warnings.setdefault((notice.where, notice.remedy), notice)
        except UserError as error:
            lasting = self._lasting_mistake(node) if comes_later else error
            self._report(node, (lasting or error).as_notice(), lasting is None, must_succeed)

    def _is_new_variant(self, node: Node, source: Hashable, text: str, certainty: Hashable) -> bool:
        variants = self._variants.setdefault(source, set())
        if len(variants) >= MAX_VARIANTS_OF_A_DESCRIPTION:
            return False
        texts = (text, *(variable.value for variable in node.variables))
        name = node.name if any(map(_NODES_OWN_NAME.search, texts)) else None
        known = len(variants)
        variants.add((node.directory, node.variables, name, certainty))
        return len(variants) > known

    def _lasting_mistake(self, node: Node) -> UserError | None:
        """Return a mistake that no earlier node can fix. Only an inline description cannot be rewritten."""
        if node.description is None:
            return None
        text = node.description.text
        if any(map(_DEPENDS_ON_THE_RUN.search, (text, *(variable.value for variable in node.variables)))):
            return None
        blind = self._context._replace(
            check_files=False, appended=["transfer_executable = false", "initialdir ="]
        )
        try:
            expand_node(node, text, 1, NodeMacros(), self._settings, blind)
        except UserError as error:
            return None if _is_about_a_missing_file(error) else error
        return None

    def _report(self, node: Node, fault: Notice, may_change: bool, must_succeed: bool) -> None:
        notice = fault._replace(problem=f"Node {node.name}: {fault.problem}")
        key = (fault.where, fault.remedy)
        if must_succeed and not may_change:
            self.errors.setdefault(key, notice)
        else:
            outlook = _MAY_APPEAR if may_change else _MAY_NOT_MATTER
            self.warnings.setdefault(key, notice._replace(remedy=f"{fault.remedy} {outlook}".strip()))


def _may_fail_harmlessly(dag: Dag, node: Node) -> bool:
    """Return whether the DAG can succeed although the node's job fails, as after a POST or FINAL."""
    has_final_after_it = dag.final is not None and node.kind is not NodeKind.FINAL
    aborts_with_success = node.abort is not None and node.abort.status < 0 and node.abort.exit_code == 0
    return bool(node.post or has_final_after_it or aborts_with_success or node.kind is NodeKind.SERVICE)


def _is_about_a_missing_file(error: BaseException | None) -> bool:
    while error and not isinstance(error, FileNotFoundError):
        error = error.__context__
    return error is not None
