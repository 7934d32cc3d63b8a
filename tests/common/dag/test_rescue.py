"""Rescue files, ours and HTCondor's."""

import calendar
import os
from pathlib import Path

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.dag import load_dag, rescue
from pybatchd.common.dag.file_cache import replace_file
from pybatchd.common.dag.model import Retry

FLOW = "JOB A j\nJOB B j\nJOB C j\nRETRY B 1 UNLESS-EXIT 7\nRETRY C 3\nPARENT A CHILD B\nPARENT B CHILD C\n"
# What HTCondor 23.9.6 wrote for this flow when B failed.
HTCONDORS_FILE = """\
# Rescue DAG file, created after running
#   the f.dag DAG file
# Created 12/25/2026 13:41:13 UTC
# Rescue DAG version: 2.0.1 (partial)
#
# Total number of Nodes: 3
# Nodes premarked DONE: 1
# Nodes that failed: 1
#   B,<ENDLIST>

DONE A
RETRY B 1 UNLESS-EXIT 7
RETRY C 3
"""


@pytest.fixture
def dag(write):
    write("", {"f.dag": FLOW})
    return load_dag("f.dag")[0]


def write_next(path, text, **limit):
    replace_file(name := rescue.next_rescue(path, **limit), text)
    return name


def test_our_rescue_file_has_the_text_of_htcondors(dag):
    now = calendar.timegm((2026, 12, 25, 13, 41, 13))

    assert rescue.format_rescue(dag, done={0}, failed={1}, now=now) == HTCONDORS_FILE


def test_htcondors_file_is_read_without_its_join_nodes_and_a_lost_node_is_named(dag):
    Path("r").write_text(HTCONDORS_FILE + "DONE _condor_join_node1\nDONE Gone\n", encoding="utf-8")

    [warning] = rescue.apply_rescue(dag, "r")

    assert [node.done for node in dag.nodes] == [True, False, False]
    assert str(warning) == 'r:15: f.dag has no node "Gone" any more.'


def test_spliced_nodes_and_used_retries_come_back_but_final_runs_again(write):
    path = write("SPLICE S f.dag\nFINAL Z j", {"f.dag": FLOW})
    text = rescue.format_rescue(load_dag(path)[0], done={0, 3}, failed={2}, now=0, retries_used={2: 2})
    write_next(path, text)

    dag, _ = load_dag(path)
    assert rescue.apply_rescue(dag, rescue.newest_rescue(path)) == []

    assert [node.name for node in dag.nodes if node.done] == ["S+A"]
    assert [node.retry for node in dag.nodes[1:3]] == [Retry(1, 7), Retry(1)]


@pytest.mark.parametrize("line", ["DONE", "JOB X j", "PRIORITY A 1", "TOLERANCE A 1"])
def test_a_bad_rescue_file_changes_no_node(line, dag):
    Path("r").write_text(f"DONE A\n{line}\n", encoding="utf-8")

    with pytest.raises(UserError, match=r"(?s)^r:2: .*-force"):
        rescue.apply_rescue(dag, "r")

    assert not dag.nodes[0].done


def test_files_are_numbered_on_from_the_newest_up_to_a_limit(write):
    path = write(
        "", dict.fromkeys(["main.dag.rescue002", "main.dag.rescue009.old", "xmain.dag.rescue005"], "")
    )

    assert write_next(path, "third") == "main.dag.rescue003"
    assert write_next(path, "fourth", max_number=3) == "main.dag.rescue003"
    assert Path(rescue.newest_rescue(path)).read_text(encoding="utf-8") == "fourth"

    rescue.retire_rescues(path)
    assert rescue.newest_rescue(path) is None
    assert os.path.exists("main.dag.rescue003.old")
    assert rescue.next_rescue(path) == "main.dag.rescue001"
