"""pydag_checker: report what is wrong with DAG files, without running them."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Sequence

import attrs

from pybatchd.common.base.errors import UserError, in_reading_order
from pybatchd.common.base.paths import base_name, folder_of
from pybatchd.common.dag import Dag, DagReport, NodeKind, check_dag
from pybatchd.common.dag.graph import count_edges, levels
from pybatchd.common.dag.model import Dependency
from pybatchd.terminal.cli import Arguments, Command, Flag, warn

EXIT_BAD_USAGE = 2

COMMAND = Command(
    "pydag_checker",
    "[options] DAG_FILE...",
    "Report every mistake in DAG files, with its file and line, and any cycle. Needs no running pool.\n"
    "Exits with 0 if all are valid, 1 if one is not, and 2 for a wrong command line.",
    "pydag_checker flow.dag",
    [
        Flag("json", "print statistics and errors as JSON", excludes=("statistics",)),
        Flag("statistics", "print the numbers of nodes and arcs, and the graph's shape"),
        Flag("usedagdir", "read each DAG from its own folder"),
        Flag("allowillegalchars", 'allow "+" in node names'),
        Flag(
            "joinnodes",
            "count a line with many parents and children as one join node (default)",
            group="joins",
        ),
        Flag("nojoinnodes", "count every pair of parent and child as an arc", group="joins"),
    ],
)

Statistics = dict[str, int | str | list[int]]


def _size(dag: Dag, with_joins: bool) -> Statistics:
    joins: list[Dependency] = []
    plain: list[Dependency] = []
    for dependency in dag.dependencies:
        is_join = with_joins and len(dependency.parents) > 1 and len(dependency.children) > 1
        (joins if is_join else plain).append(dependency)
    join_arcs = sum(len(join.parents) + len(join.children) for join in joins)
    kinds = Counter(node.kind for node in dag.nodes)
    counts = {
        "NumNodes": kinds[NodeKind.JOB],
        "NumSubDAGs": kinds[NodeKind.SUBDAG],
        "NumServiceNodes": kinds[NodeKind.SERVICE],
        "NumJoinNodes": len(joins),
        "NumSplices": dag.splice_count,
        "NumArcs": count_edges(attrs.evolve(dag, dependencies=plain)) + join_arcs,
    }
    return {"TotalNodes": len(dag.nodes) + len(joins), **{name: n for name, n in counts.items() if n}}


def _statistics(report: DagReport, with_joins: bool) -> Statistics:
    statistics = _size(report.dag, with_joins)
    for node in report.dag.nodes:
        if node.kind in (NodeKind.FINAL, NodeKind.PROVISIONER):
            statistics[f"{node.kind.value.title()}Node"] = node.name
    if report.cycle:
        statistics |= {"IsCyclic": True, "DetectedCycle": " -> ".join(report.cycle)}
    elif widths := [len(level) for level in levels(report.dag)]:
        statistics |= {"GraphHeight": len(widths), "GraphWidth": max(widths), "WidthByDepth": widths}
    return statistics


def _as_json(name: str, report: DagReport, with_joins: bool) -> dict[str, object]:
    result: dict[str, object] = {"DagFile": name, **_statistics(report, with_joins)}
    if report.errors:
        result["NumErrors"] = len(report.errors)
        result["Errors"] = [
            {"Reason": error.problem, "SourceFile": error.where.path, "SourceLine": error.where.line}
            for error in report.errors
            if error.where
        ]
    return result


def _print_statistics(name: str, report: DagReport, with_joins: bool) -> None:
    print(f"=== {name} statistics ===")
    for key, value in sorted(_statistics(report, with_joins).items()):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        print(f"{key} = " + (f"{{ {text[1:-1]} }}" if isinstance(value, list) else text))
    print()


def _check(name: str, arguments: Arguments) -> DagReport:
    path, folder = (base_name(name), folder_of(name)) if arguments.has("usedagdir") else (name, ".")
    report = check_dag(path, folder, allow_plus=arguments.has("allowillegalchars"))
    for notice in report.warnings:
        warn(notice)
    return report._replace(errors=in_reading_order([*report.errors, *report.refusals]))


def check(arguments: Arguments) -> int:
    with_joins = not arguments.has("nojoinnodes")
    results = []
    all_valid = True
    for name in arguments.words:
        report = _check(name, arguments)
        faults = report.faults()
        all_valid &= not faults
        if arguments.has("json"):
            results.append(_as_json(name, report, with_joins))
            continue
        if arguments.has("statistics"):
            _print_statistics(name, report, with_joins)
        if faults:
            print(f"Detected {len(faults)} issue{'s' * (len(faults) > 1)} in {name}:", *faults, "", sep="\n")
    if arguments.has("json"):
        print(json.dumps(results, indent=2, sort_keys=True))
    return 0 if all_valid else 1


def _check_usage(arguments: Arguments) -> None:
    if not arguments.words and not (arguments.has("help") or arguments.has("version")):
        raise UserError("Name the DAG files to check.", f"For example: {COMMAND.example}")
    COMMAND.check(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _check_usage(COMMAND.parse(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        print(f"{COMMAND.name}: {error}", file=sys.stderr)
        return EXIT_BAD_USAGE
    return COMMAND.run(check, argv)
