"""The DAG cases recorded from condor_dag_checker."""

import pytest

from pybatchd.common.dag import check_dag
from support.conformance import load_cases, write_files


def as_written(path, expected_lines):
    """HTCondor names a spliced file without the splice's DIR; we name it from the working folder."""
    names = {name for name, _ in expected_lines}
    return path if path in names else next((name for name in names if path.endswith(f"/{name}")), path)


@pytest.mark.parametrize("case", load_cases("dag"), ids=lambda case: case["id"])
def test_a_dag_reads_as_in_htcondor(case, tmp_path, monkeypatch):
    write_files(case, tmp_path)
    monkeypatch.chdir(tmp_path)
    expected = case["expect"]

    report = check_dag("main.dag")

    assert (not report.faults()) == expected["valid"], report.faults()
    if not expected["valid"]:
        lines = {tuple(line) for line in expected["error_lines"]}
        assert {(as_written(error.where.path, lines), error.where.line) for error in report.errors} == lines
        assert bool(report.cycle) == expected["cycle"]
        return
    dag = report.dag
    names = [node.name for node in dag.nodes]
    edges = {
        (names[p], names[c]) for parents, children in dag.dependencies for p in parents for c in children
    }
    assert sorted(names) == sorted(expected["nodes"])
    assert edges == {tuple(edge) for edge in expected["edges"]}
    assert (None if dag.final is None else names[dag.final]) == expected.get("final")
