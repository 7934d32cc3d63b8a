"""Large DAGs stay small in the model, and endless ones are refused."""

from pybatchd.common.dag import Frontier, building, check_dag, load_dag
from pybatchd.common.dag.graph import count_edges


def jobs(prefix, count):
    return "".join(f"JOB {prefix}{n} j\n" for n in range(count))


def references(dag):
    return sum(len(parents) + len(children) for parents, children in dag.dependencies)


def test_many_parents_with_many_children_are_one_dependency(write):
    parents, children = (" ".join(f"{side}{n}" for n in range(5000)) for side in "pc")

    dag, _ = load_dag(write(jobs("p", 5000) + jobs("c", 5000) + f"PARENT {parents} CHILD {children}"))

    assert (references(dag), count_edges(dag)) == (10_000, 25_000_000)
    frontier = Frontier(dag)
    assert [len(frontier.finish(node)) for node in frontier.roots] == [0] * 4999 + [5000]


def test_many_lines_about_one_splice_do_not_repeat_its_nodes(write):
    links = "".join(f"PARENT p{n} CHILD S\nPARENT S CHILD c{n}\n" for n in range(1000))
    text = jobs("p", 1000) + jobs("c", 1000) + "SPLICE S s.dag\n" + links

    dag, _ = load_dag(write(text, {"s.dag": jobs("s", 1000)}))

    assert (references(dag), count_edges(dag)) == (4000, 2_000_000)


def test_a_ring_far_deeper_than_the_stack_is_found(write):
    count = 20_000
    links = "".join(f"PARENT n{n} CHILD n{(n + 1) % count}\n" for n in range(count))

    report = check_dag(write(jobs("n", count) + links))

    assert report.cycle == [f"n{n % count}" for n in range(count + 1)]
    assert "n99 -> (19,801 more) -> n19901" in report.faults()[0].problem


def test_files_that_insert_each_other_are_named(write):
    report = check_dag(write("INCLUDE a.dag", {"a.dag": "SPLICE S b.dag", "b.dag": "\nINCLUDE ./a.dag"}))

    [error] = report.errors
    assert str(error).startswith("b.dag:2: The files insert each other: a.dag -> b.dag -> a.dag")


def test_forty_doublings_are_refused_before_they_are_expanded(write):
    files = {f"{n}.dag": f"SPLICE a {n + 1}.dag\nSPLICE b {n + 1}.dag DIR d/.." for n in range(40)}

    report = check_dag(write("INCLUDE 0.dag", {**files, "40.dag": "JOB A j", "d/file": ""}))

    assert ["more than 5,000,000 commands" in error.problem for error in report.errors] == [True]


def test_nesting_is_limited(write):
    report = check_dag(write("INCLUDE 0.dag", {f"{n}.dag": f"SPLICE S {n + 1}.dag" for n in range(600)}))

    assert ["nested more than 100 deep" in error.problem for error in report.errors] == [True]


def test_lines_that_each_reach_every_node_are_limited(write, monkeypatch):
    monkeypatch.setattr(building, "MAX_NODE_REFERENCES", 1000)

    report = check_dag(write(jobs("n", 100) + "RETRY ALL_NODES 1\n" * 50))

    assert [error.where.line for error in report.errors] == [111]


def test_a_file_of_nothing_but_mistakes_is_not_read_to_its_end(write):
    report = check_dag(write("x\n" * 50_000))

    assert report.errors[-1].where.line == 10_000
    assert "Reading stops" in report.errors[-1].problem
