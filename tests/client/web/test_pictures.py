"""The DAG's picture."""

import random
from itertools import pairwise

import pytest

from pybatchd.common.dag import load_dag
from pybatchd.web.dag_picture import MAX_BOXES_IN_A_ROW, MAX_ROWS, draw


@pytest.fixture
def picture_of(tmp_path):
    def picture(names, edges):
        lines = [*(f"JOB {name} a.sub" for name in names), *(f"PARENT {a} CHILD {b}" for a, b in edges)]
        (tmp_path / "flow.dag").write_text("\n".join(lines), encoding="utf-8")
        return draw(load_dag("flow.dag", str(tmp_path))[0])

    return picture


def arrows(picture):
    return {(picture.boxes[start].label, picture.boxes[end].label) for start, end, _ in picture.arrows}


def test_a_small_dag_has_a_box_for_each_node_and_no_arrow_that_others_imply(picture_of):
    picture = picture_of(["a", "b1", "b2", "c"], [("a", "b1 b2 c"), ("b1 b2", "c")])
    assert arrows(picture) == {("a", "b1"), ("a", "b2"), ("b1", "c"), ("b2", "c")}


def test_thousands_of_like_nodes_share_a_box(picture_of):
    pairs = [(f"align_{number}", f"call_{number}") for number in range(2000)]
    edges = [edge for a, b in pairs for edge in (("split", a), (a, b), (b, "merge"))]
    picture = picture_of(["split", "merge", *(name for pair in pairs for name in pair)], edges)
    assert [len(box.nodes) for box in picture.boxes] == [1, 2000, 2000, 1]
    assert arrows(picture) == set(pairwise(["split", "align_*", "call_*", "merge"]))


def test_a_long_chain_of_like_nodes_is_one_box(picture_of):
    names = ["start", *(f"step{number}" for number in range(3000)), "end"]
    assert arrows(picture_of(names, pairwise(names))) == {("start", "step*"), ("step*", "end")}


@pytest.mark.parametrize("size", [12, 40, 300, 3000])
def test_any_dag_fits_the_page_and_no_arrow_runs_through_a_box(picture_of, size):
    chance = random.Random(size)
    names = [f"{chance.choice('abcdefgh')}_{number}" for number in range(size)]
    edges = [[names[end] for end in sorted(chance.sample(range(size), 2))] for _ in range(3 * size)]
    boxes, places, drawn = picture_of(names, edges)

    assert sorted(node for box in boxes for node in box.nodes) == list(range(size))
    rows = [
        [place for box, place in zip(boxes, places, strict=True) if box.row == row] for row in range(MAX_ROWS)
    ]
    assert sum(map(len, rows)) == len(boxes)
    assert all(
        len(row) <= MAX_BOXES_IN_A_ROW and all(b - a > 0.99 for a, b in pairwise(sorted(row))) for row in rows
    )
    for start, _, stops in drawn:
        for row, stop in enumerate(stops[1:-1], boxes[start].row + 1):
            assert all(abs(stop - place) > 0.5 for place in rows[row])
