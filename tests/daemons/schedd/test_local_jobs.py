"""Local and scheduler jobs queue for their limit, and managers cannot deadlock on it."""

from pybatchd.common.classad import Expr
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.match_macros import SCRATCH_DIR_MARKER
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import BundlesHere, RunEnded, RunOutcome
from pybatchd.common.protocol.roles import Role
from support.schedd import ModelSchedd

LOCAL = {"JobUniverse": Universe.LOCAL.value}
MANAGER = {"JobUniverse": Universe.SCHEDULER.value, "CleansUpOnRemoval": True}


def connect_starter(schedd):
    starter = schedd.connect(Role.STARTER, dialled="starter")
    schedd.tell(starter, BundlesHere([]))
    return starter


def started(schedd):
    return [each.job_id for each in schedd.sent_runs()]


def finish(schedd, starter, job_id):
    run = next(each.run for each in schedd.sent_runs() if each.job_id == job_id)
    schedd.tell(starter, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0))


def test_the_local_job_with_the_highest_priority_starts_as_soon_as_the_limit_allows(tmp_path):
    schedd = ModelSchedd(tmp_path, "START_LOCAL_UNIVERSE = TotalLocalJobsRunning < 1")
    starter = connect_starter(schedd)
    schedd.submit(3, **LOCAL)
    schedd.submit(JobPrio=5, **LOCAL)

    for count in range(1, 5):
        assert len(started(schedd)) == count
        finish(schedd, starter, started(schedd)[-1])

    assert started(schedd) == ["1.0", "2.0", "1.1", "1.2"]


def test_a_job_that_its_requirements_or_the_limit_refuse_holds_up_no_other(tmp_path):
    schedd = ModelSchedd(tmp_path, "START_LOCAL_UNIVERSE = TARGET.Large =!= true")
    connect_starter(schedd)
    schedd.submit(Large=True, **LOCAL)
    schedd.submit(Requirements=Expr("time() > QDate + 100"), **LOCAL)
    schedd.submit(**LOCAL)
    assert started(schedd) == ["3.0"]

    schedd.time += 101
    schedd.step()

    assert started(schedd) == ["3.0", "2.0"]


def test_each_running_manager_may_have_one_sub_dag_over_the_limit(tmp_path):
    schedd = ModelSchedd(tmp_path, "START_SCHEDULER_UNIVERSE = TotalSchedulerJobsRunning < 1")
    starter = connect_starter(schedd)
    for parent in (None, None, 1, 1, 3):
        schedd.submit(parent=parent, **MANAGER)
    assert started(schedd) == ["1.0", "3.0", "5.0"]

    finish(schedd, starter, "5.0")
    finish(schedd, starter, "3.0")

    assert started(schedd)[3:] == ["4.0"]


def test_a_removed_manager_cleans_up_even_when_other_managers_fill_the_limit(tmp_path):
    schedd = ModelSchedd(tmp_path, "START_SCHEDULER_UNIVERSE = TotalSchedulerJobsRunning < 1")
    starter = connect_starter(schedd)
    for _ in range(3):
        schedd.submit(**MANAGER)

    schedd.act(Action.REMOVE, "2", "3")
    assert started(schedd) == ["1.0", "2.0"]
    finish(schedd, starter, "2.0")
    finish(schedd, starter, "3.0")

    assert [job["ClusterId"] for job in schedd.jobs()] == [1]


def test_the_scratch_folders_macro_reaches_the_starter_as_a_marker(tmp_path):
    schedd = ModelSchedd(tmp_path)
    connect_starter(schedd)
    for attributes in (LOCAL, {}):
        schedd.submit(Environment="CACHE=$$(CondorScratchDir)/c", **attributes)
    schedd.start_one()

    assert [each.job["Environment"] for each in schedd.sent_runs()] == [f"CACHE={SCRATCH_DIR_MARKER}/c"] * 2
