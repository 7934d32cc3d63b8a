"""The manager's decisions, with no I/O."""

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.common.protocol.messages.queue import SubmitRefused
from pybatchd.daemons.dagman.job_maker import MAX_PARENT_NAMES_CHARS, ParentNames
from pybatchd.daemons.dagman.status_files import dot_text
from pybatchd.daemons.dagman.workflow import DagStatus
from support.dag_story import Story

THREE = "JOB A j\nJOB B j\nJOB C j\n"


def test_a_child_is_submitted_when_its_last_parent_ends_without_any_time_passing():
    story = Story(THREE + "PARENT A B CHILD C")
    assert story.settle() == ["A", "B"]
    assert story.end("B") == ["A"]
    assert story.end("A") == ["C"]
    story.end("C")
    assert (story.workflow.is_over, story.workflow.exit_code, story.rescues) == (True, 0, [])


def test_the_highest_priority_goes_first_and_a_full_category_holds_up_no_other():
    story = Story(
        THREE + "JOB D j\nPRIORITY C 5\nPRIORITY B 4\nCATEGORY B c\nCATEGORY C c\nMAXJOBS c 1", max_jobs=2
    )
    assert story.settle() == ["C", "A"]
    assert story.end("C") == ["A", "B"]
    assert story.end("A") == ["B", "D"]


@pytest.mark.parametrize(
    ("settings", "code", "following"),
    [({}, 0, "B"), ({"depth_first": True}, 0, "C"), ({}, 1, "B"), ({"retry_first": True}, 1, "A")],
)
def test_depth_first_and_retry_first_change_which_node_is_submitted_next(settings, code, following):
    first = "JOB B j\nJOB A j\nJOB C j\n" if "depth_first" in settings else THREE
    story = Story(first + "PARENT A CHILD C\nRETRY A 1", max_jobs=1, **settings)
    assert story.settle() == ["A"]
    assert story.end("A", code) == [following]


def test_the_idle_limit_counts_jobs_and_lets_go_when_they_run():
    story = Story("JOB A 2\nJOB B j", max_idle=2)
    assert story.settle() == ["A", "A"]
    story.change(story.find("A"), JobStatus.RUNNING)
    assert story.settle() == ["A", "A", "B"]


def test_a_category_that_admits_nothing_fails_the_dag_rather_than_hang_it():
    story = Story(THREE + "CATEGORY B none\nMAXJOBS none 0")
    story.settle()
    story.end("A")
    story.end("C")
    assert (story.workflow.is_over, story.workflow.status, len(story.rescues)) == (True, DagStatus.ERROR, 1)


def test_a_deferred_script_waits_its_time_and_gives_up_its_place():
    story = Story("JOB A j\nJOB B j\nSCRIPT DEFER 9 30 PRE ALL_NODES s", max_pre=1)
    assert story.settle() == ["A:PRE"]
    assert story.end("A:PRE", 9) == ["B:PRE"]
    assert story.end("B:PRE") == story.settle(29) == ["B"]
    assert story.settle(1) == ["B", "A:PRE"]


@pytest.mark.parametrize(("always", "live"), [(False, []), (True, ["A:POST"])])
def test_post_follows_a_failed_pre_only_on_request(always, live):
    story = Story("JOB A j\nSCRIPT PRE A s\nSCRIPT POST A s", always_run_post=always)
    story.settle()
    assert story.end("A:PRE", 1) == live


def test_post_waits_for_the_hold_script_which_runs_once_for_each_hold():
    story = Story("JOB A j\nSCRIPT HOLD A s\nSCRIPT POST A s")
    story.settle()
    story.change(story.find("A"), JobStatus.HELD)
    assert story.settle() == ["A", "A:HOLD"]
    story.end("A:HOLD")
    story.restart()
    assert story.settle() == ["A"]

    story.change(story.find("A"), JobStatus.IDLE)
    story.change(story.find("A"), JobStatus.HELD)
    story.settle()
    assert story.end("A") == ["A:HOLD"]
    assert story.end("A:HOLD", 1) == ["A:POST"]


def test_a_held_script_fails_its_node_with_the_reason():
    story = Story("JOB A j\nSCRIPT PRE A s")
    story.settle()
    story.change(story.find("A:PRE"), JobStatus.HELD, reason="no such file")
    assert story.settle() == []
    assert "no such file" in story.workflow.nodes.progress[0].details


def test_a_retry_waits_until_the_last_process_of_the_attempt_is_gone():
    story = Story("JOB A j\nRETRY A 1")
    story.settle()
    story.change(story.find("A"), JobStatus.REMOVED, is_active=True)
    story.settle()
    assert len(story.submits) == 1
    story.change(story.find("A"), JobStatus.REMOVED, is_active=False)
    story.settle()
    assert len(story.submits) == 2


def test_a_full_queue_is_waited_out_and_a_refusal_fails_the_node():
    story = Story("JOB A j\nJOB B j\nPARENT A CHILD B")
    story.refusal = SubmitRefused("", "the queue is full", is_temporary=True)
    assert story.settle() == []
    story.refusal = None
    assert story.settle(1) == ["A"]

    story.refusal = SubmitRefused("", "it is too large")
    story.end("A")
    story.restart()
    story.settle()
    assert story.workflow.nodes.progress[1].details == "job could not be submitted: it is too large"


def test_a_removal_writes_the_rescue_file_at_once_and_final_waits_for_the_jobs_to_go():
    story = Story(THREE + "PARENT A CHILD B\nRETRY B 2\nFINAL Z j", max_jobs=1, reset_retries=False)
    story.settle()
    story.end("A")
    story.end("C")
    story.end("B", 1)
    story.change(story.find("B"), JobStatus.RUNNING, is_active=True)
    story.remove_dag()
    assert story.settle() == ["B"]
    assert story.rescues[0].endswith("DONE A\nRETRY B 1\nDONE C\n")

    story.change(story.find("B"), JobStatus.REMOVED, is_active=False)
    assert story.settle() == ["Z"]
    story.end("Z")
    assert (story.workflow.is_over, story.workflow.status, story.workflow.exit_code) == (
        True,
        DagStatus.RM,
        0,
    )


def test_an_abort_with_exit_code_0_is_a_success_and_leaves_no_rescue_file():
    story = Story(THREE + "ABORT-DAG-ON A 7 RETURN 0")
    story.settle()
    assert story.end("A", 7) == []
    assert (story.workflow.is_over, story.workflow.exit_code, story.rescues) == (True, 0, [])


def test_a_deep_chain_needs_no_recursion():
    nodes = "".join(f"JOB N{n} j NOOP\nPARENT N{n} CHILD N{n + 1}\n" for n in range(5000))
    story = Story(nodes + "JOB N5000 j")
    assert story.settle() == ["N5000"]
    assert story.workflow.nodes.counts[NodeState.DONE] == 5000


def test_many_parents_with_many_children_are_never_listed_pair_by_pair():
    parents, children = ([f"{side}{n}" for n in range(2000)] for side in "PC")
    nodes = "".join(f"JOB {name} j\n" for name in parents + children)
    story = Story(f"{nodes}PARENT {' '.join(parents)} CHILD {' '.join(children)}")

    names = ParentNames(story.dag).of(2000)
    assert len(names) <= MAX_PARENT_NAMES_CHARS
    assert names.split(",") == parents[: names.count(",") + 1]
    assert dot_text(story.workflow, 0, "").count("->") == 4000
