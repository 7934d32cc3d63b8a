"""Halting, editing limits, the limit on holds, and the stored nodes, with no I/O."""

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.dag_nodes import NODES_PER_MESSAGE, FailureCause, NodeState
from pybatchd.common.protocol.messages.queue import ChildJobs
from pybatchd.daemons.dagman.workflow import DagStatus
from support.dag_story import Story

CHAIN = "JOB A j\nJOB B j\nSCRIPT POST A s\nSCRIPT PRE B s\nPARENT A CHILD B\n"


def test_a_halted_dag_runs_its_post_scripts_and_final_and_ends_with_a_rescue_file():
    story = Story(CHAIN + "FINAL F j")
    story.settle()
    story.core.has_halt_file = True
    assert story.end("A") == ["A:POST"]
    assert story.end("A:POST") == ["F"]
    assert story.workflow.status is DagStatus.HALTED
    assert "DONE A" in story.rescues[-1]
    story.end("F")
    assert story.workflow.nodes.progress[1].state is NodeState.READY


def test_a_new_manager_starts_no_node_beside_final_though_the_halt_file_is_gone():
    story = Story(CHAIN + "FINAL F j")
    story.core.has_halt_file = True
    assert story.settle() == ["F"]
    story.restart()
    assert story.settle() == ["F"]
    assert story.workflow.status is DagStatus.HALTED


def test_a_dag_goes_on_when_its_halt_file_is_removed_in_time():
    story = Story("JOB A j\nJOB B j\nJOB C j\nPARENT A CHILD C")
    story.settle()
    story.core.has_halt_file = True
    assert story.end("A") == ["B"]
    story.core.has_halt_file = False
    assert story.settle() == ["B", "C"]


def test_a_halt_after_the_last_node_has_started_changes_nothing():
    story = Story("JOB A j")
    story.settle()
    story.core.has_halt_file = True
    story.end("A")
    assert (story.workflow.is_over, story.workflow.exit_code, story.rescues) == (True, 0, [])


def test_an_edited_limit_applies_to_the_next_submit():
    story = Story("".join(f"JOB {name} j\n" for name in "ABCDE"), max_jobs=1)
    assert story.settle() == ["A"]
    story.send(ChildJobs([], False, True, {"DAGMan_MaxJobs": 3}))
    assert story.settle() == ["A", "B", "C"]
    story.send(ChildJobs([], False, True, {"DAGMan_MaxJobs": 2}))
    assert story.end("A") == ["B", "C"]
    assert story.workflow.waiting.throttles() == ["maxjobs = 2"]


def test_holds_count_for_each_job_and_the_one_that_reaches_the_limit_fails_the_node():
    story = Story("JOB A 3", max_job_holds=2)
    story.settle()
    for job in story.live_jobs():
        story.change(job, JobStatus.HELD, holds=1, reason="by the user")
    assert len(story.settle()) == 3
    story.change(story.live_jobs()[2], JobStatus.HELD, holds=2, reason="out of memory")
    assert story.settle() == []
    failure = story.workflow.nodes.progress[0].failure
    assert (failure.cause, failure.job) == (FailureCause.HELD_TOO_OFTEN, "2.2")
    assert "out of memory" in failure.text


def test_the_stored_nodes_catch_up_after_a_lost_connection():
    count = 2 * NODES_PER_MESSAGE + 1
    story = Story("JOB A j\n" + "".join(f"JOB n{n} j\nPARENT A CHILD n{n}\n" for n in range(count)))
    story.step()
    story.step(is_heard=False)
    story.reconnect()
    story.settle(1)
    story.settle(1)
    assert len(story.stored) == count + 1
    assert (story.stored["A"].state, story.stored["A"].idle) == (NodeState.SUBMITTED, 1)
    assert story.stored["n7"].child_in == [story.stored["A"].parent_in[7]]
