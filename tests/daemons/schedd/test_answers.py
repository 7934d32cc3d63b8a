"""The schedd's answers to edits and orders say what happened."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.common.protocol.messages.claims import Demand, WatchDemand
from pybatchd.common.protocol.messages.explain import ExplainJobs
from pybatchd.common.protocol.messages.queue import Acted, Action, EditJobs, Selection
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
)
from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.common.protocol.roles import Role
from support.schedd import ModelSchedd


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path)


def edit(schedd, **changes):
    return schedd.ask(schedd.alice, EditJobs(Selection(), ClassAd(changes)))


def run_one(schedd):
    startd, start = schedd.start_one()
    schedd.tell(startd, RunStarted(start.run, schedd.time, 1))
    return startd, start.run


def test_the_answer_to_a_new_priority_tells_finished_running_and_unchanged_jobs_apart(schedd):
    schedd.submit(2, LeaveJobInQueue=True)
    startd, run = run_one(schedd)
    schedd.time += 1
    schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0))
    schedd.submit(JobPrio=5)

    answer = edit(schedd, JobPrio=5)

    assert (answer.changed, answer.already_so, answer.wrong_status) == (1, 1, 1)
    assert "has completed" in answer.notes[0] and "until it starts again" in answer.notes[1]
    assert [job["JobPrio"] for job in schedd.jobs()] == [0, 5, 5]


@pytest.mark.parametrize(
    ("attributes", "name", "cause"),
    [
        ({"JobUniverse": Universe.LOCAL.value}, "RequestMemory", "takes no slot"),
        ({"ShouldTransferFiles": "NO"}, "TransferInput", "transfers no files"),
        ({}, "GPUsMinMemory", "RequireGPUs does not read it"),
        ({}, "JobMaterializeLimit", "all materialized"),
    ],
)
def test_an_edit_that_can_have_no_effect_changes_nothing_and_says_why(schedd, attributes, name, cause):
    schedd.submit(**attributes)

    answer = edit(schedd, Note=1, **{name: "a" if name == "TransferInput" else 7})

    assert (answer.changed, answer.wrong_status) == (0, 1) and cause in answer.notes[0]
    assert "Note" not in schedd.jobs()[0]


def test_continue_does_not_claim_to_undo_the_machines_suspension(schedd):
    schedd.submit()
    startd, run = run_one(schedd)
    schedd.tell(startd, RunUpdate(run, RunUsage(), frozen=True, freezes=1))

    answer = schedd.act(Action.CONTINUE, "1")

    assert (answer.changed, answer.wrong_status) == (0, 1) and "machine's policy" in answer.notes[0]


def test_a_second_vacate_counts_only_if_it_is_faster(schedd):
    schedd.submit(2)
    run_one(schedd)

    answers = [schedd.act(each, "1") for each in (Action.VACATE, Action.VACATE, Action.VACATE_FAST)]

    assert answers == [Acted(1, 0, 1), Acted(0, 1, 1), Acted(1, 0, 1)]


def test_a_submit_requirement_that_only_warns_accepts_the_job_and_the_edit(tmp_path):
    rule = "SUBMIT_REQUIREMENT_Small"
    schedd = ModelSchedd(
        tmp_path,
        f'SUBMIT_REQUIREMENT_NAMES = Small\n{rule} = RequestMemory < 10\n{rule}_REASON = "Ask for less."\n'
        f"{rule}_IS_WARNING = true",
    )
    warning = f"the job breaks the site's rule {rule}. Ask for less."

    assert schedd.submit(3).warnings == [warning]
    assert edit(schedd, RequestMemory=20) == Acted(3, notes=[warning])


def test_a_folder_that_is_left_behind_is_named_in_the_log_and_the_explanation(schedd):
    schedd.submit(UserLog="log")
    startd, run = run_one(schedd)
    schedd.tell(
        startd, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0, folders_left_behind=["plots"])
    )
    schedd.connect(Role.SHADOW, dialled="shadow")

    assert "plots" in "".join(each.text for each in schedd.sent(AppendLog))
    assert "plots" in " ".join(schedd.ask(schedd.alice, ExplainJobs(["1.0"], True)).jobs[0].details)


def test_another_hosts_report_of_a_runs_end_does_not_free_its_claim(schedd):
    schedd.submit(2)
    _, run = run_one(schedd)
    other = schedd.connect(Role.STARTD, "other")

    schedd.tell(other, BundlesHere([]), RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0))

    assert [each.job_id for each in schedd.sent_runs()] == ["1.0"]


@pytest.mark.parametrize("status", [JobStatus.COMPLETED, JobStatus.REMOVED])
def test_a_finished_job_with_a_damaged_record_stays_finished(schedd, status):
    schedd.submit(LeaveJobInQueue=Expr("true"))
    startd, run = run_one(schedd)
    if status is JobStatus.REMOVED:
        schedd.act(Action.REMOVE, "1")
    else:
        schedd.tell(startd, RunEnded(run, RunOutcome.EXITED, schedd.time, exit_code=0))
    schedd._store._db.execute("UPDATE jobs SET ad = x'c1'")
    schedd.restart()
    schedd.step()

    assert schedd.act(Action.RELEASE, "1").changed == 0
    assert [job["JobStatus"] for job in schedd.jobs() + schedd.jobs(history=True)] == [status]


def test_the_negotiator_hears_of_every_autocluster_however_many_there_are(schedd, monkeypatch):
    monkeypatch.setattr("pybatchd.daemons.schedd.scheduling.demand._MAX_NEW_AUTOCLUSTERS", 2)
    for priority in range(7):
        schedd.submit(JobPrio=priority)

    schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    while schedd.schedd.wake_at <= schedd.time:
        schedd.step()

    assert [len(each.autoclusters) for each in schedd.sent(Demand)] == [2, 2, 2, 1]
