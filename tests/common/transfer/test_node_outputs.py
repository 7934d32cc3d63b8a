"""Nodes of one parallel job that deliver outputs of the same name."""

import itertools

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.delivery import OutputDelivery
from pybatchd.common.transfer.node_outputs import NodeOutputs
from pybatchd.common.transfer.output_folders import OutputFolders
from pybatchd.common.transfer.routes import OutputRoutes


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def deliver(work, run, node, name, text):
    routes = OutputRoutes(ClassAd({"Iwd": str(work), "UserLog": "log"}))
    outputs = NodeOutputs(str(work.parent / "records"), run, node)
    delivery = OutputDelivery(f"{run}/{node}", routes, OutputFolders(str(work.parent)), node=outputs)
    delivery.write_pieces([Piece(name, data=text.encode(), mode=0o644)])
    delivery.commit()


def files_in(work):
    return {path.name: path.read_text() for path in work.iterdir()}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_neither_the_order_of_the_nodes_nor_a_repeated_delivery_changes_the_outcome(work, order):
    for node in order * 2:
        deliver(work, "run", node, "model", f"of {node}")
    assert files_in(work) == {"model": "of 0", "model.node1": "of 1", "model.node2": "of 2"}


def test_a_later_run_replaces_the_output_of_an_earlier_one_whichever_node_made_it(work):
    deliver(work, "first", 0, "model", "old")
    deliver(work, "second", 1, "model", "new")
    assert files_in(work) == {"model": "new"}


def test_outputs_with_the_name_of_the_jobs_log_leave_the_log_in_its_place(work):
    (work / "log").write_text("events")
    for node in (1, 0):
        deliver(work, "run", node, "log", f"of {node}")
    assert files_in(work) == {"log": "events", "log.conflict1": "of 1", "log.conflict2": "of 0"}
