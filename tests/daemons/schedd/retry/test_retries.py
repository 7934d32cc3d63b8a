"""Where the schedd sends a retry, what it tells machines, and which attempts it refunds."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.blackhole import RunsExcused, SucceededElsewhere
from pybatchd.common.protocol.messages.claims import ClaimGranted
from pybatchd.common.protocol.messages.queue import WatchChildren
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
)
from pybatchd.common.protocol.messages.shadow import Notify
from pybatchd.common.protocol.roles import Role
from support.dag_story import Story
from support.schedd import SLOT, ModelSchedd, runs_in

ONE_RETRY = {"JobMaxRetries": 1, "OnExitRemove": Expr("NumJobCompletions > JobMaxRetries || ExitCode =?= 0")}


class Startd:
    def __init__(self, model, name):
        self.model, self.name, self.run = model, name, None
        self.peer = model.connect(Role.STARTD, name)
        model.tell(self.peer, BundlesHere([]))

    def offer(self):
        """Grant a claim, and return whether a job starts on it."""
        slot = ClassAd(SLOT | {"StartdName": self.name})
        return self._hear(ClaimGranted("claim", "match", "alice@lab", "", slot))

    def exit(self, code):
        """End the run, and return whether another job starts on the same claim."""
        return self._hear(RunEnded(self.run, RunOutcome.EXITED, self.model.time, exit_code=code))

    def _hear(self, message):
        starts = runs_in(self.model.tell(self.peer, message))
        for start in starts:
            self.run = start.run
            self.model.tell(self.peer, RunStarted(start.run, self.model.time, 1))
        return bool(starts)


@pytest.fixture
def model(tmp_path):
    return ModelSchedd(tmp_path, "MAIL = mail\nMAX_PREFETCHED_JOBS = 0")


def test_on_the_only_machine_a_retry_reuses_the_claim_at_once(model):
    model.submit(**ONE_RETRY)
    only = Startd(model, "a")
    assert only.offer() and only.exit(1)


def test_a_retrys_wait_for_another_machine_survives_a_restart_and_then_ends(model):
    model.submit(**ONE_RETRY)
    first, _ = Startd(model, "a"), Startd(model, "b")
    assert first.offer() and not first.exit(1)
    model.restart()
    first = Startd(model, "a")
    assert not first.offer()
    model.time += 30
    assert model.schedd.wake_at <= model.time
    assert first.offer()


def test_a_retry_that_lasts_elsewhere_is_reported_and_gets_its_try_back(model):
    model.submit(**ONE_RETRY)
    bad, good = Startd(model, "a"), Startd(model, "b")
    assert bad.offer() and not bad.exit(1) and good.offer()
    model.time += 20
    model.tell(good.peer, RunUpdate(good.run, RunUsage()))
    assert model.sent(SucceededElsewhere) == [SucceededElsewhere("alice@lab", [bad.run])]

    model.tell(good.peer, RunsExcused([bad.run]))
    assert model.jobs()[0]["NumJobCompletions"] == 1
    model.tell(bad.peer, RunsExcused([bad.run]), RunsExcused([bad.run]))
    good.exit(1)
    (job,) = model.jobs()
    assert (job["JobStatus"], job["NumJobCompletions"], job["NumExcusedFailures"]) == (JobStatus.IDLE, 1, 1)


def test_a_machine_that_excuses_everything_cannot_keep_a_job_for_ever(model):
    model.submit(**ONE_RETRY)
    only = Startd(model, "a")
    only.offer()
    for _ in range(12):
        model.tell(only.peer, RunsExcused([only.run]))
        only.exit(1)
    assert model.jobs(history=True)[0]["NumJobStarts"] == 12


def test_an_excuse_for_a_nodes_earlier_job_refunds_the_nodes_attempt_and_not_a_retry_of_this_job(model):
    model.submit(JobUniverse=7)
    model.submit(parent=1)
    bad = Startd(model, "a")
    assert bad.offer() and not bad.exit(1)
    earlier_run = bad.run
    (child,) = model.ask(model.connect(Role.DAGMAN, account="alice"), WatchChildren(1)).children
    model.time += 1
    model.step()
    model.submit(parent=1, **ONE_RETRY, **child.lessons.own())
    assert Startd(model, "b").offer()

    model.tell(bad.peer, RunsExcused([earlier_run]))

    job = model.jobs()[-1]
    assert (job["NumExcusedAttempts"], job["NumJobCompletions"], job["FailedRuns"]) == (1, 0, "")


@pytest.mark.parametrize(("codes_elsewhere", "reports"), [([0], 1), ([1, 0], 0), ([], 0)])
def test_jobs_without_retries_are_compared_with_the_rest_of_their_cluster(model, codes_elsewhere, reports):
    model.submit(20)
    bad, good = Startd(model, "a"), Startd(model, "b")
    assert bad.offer() and good.offer()
    for code in codes_elsewhere:
        good.exit(code)
    for _ in range(5):
        bad.exit(1)
    assert [len(each.runs) for each in model.sent(SucceededElsewhere)] == [5] * reports


def test_a_dag_node_gets_back_an_excused_attempt_even_if_its_manager_restarts():
    story = Story("JOB A j\nRETRY A 1")
    story.settle()
    story.end("A", 1)
    story.change(
        story.find("A"), JobStatus.COMPLETED, exit_code=1, lessons=ClassAd({"NumExcusedAttempts": 1})
    )
    story.restart()
    assert story.settle() == ["A"]
    assert story.end("A", 1) == [] and story.workflow.is_over


@pytest.mark.parametrize(
    ("when", "events"),
    [(0, []), (1, ["retried", "failed"]), (2, ["failed"]), (3, ["failed"]), (4, ["started"])],
)
def test_the_owner_is_notified_of_the_events_that_the_job_asks_for(model, when, events):
    model.connect(Role.SHADOW, "shadow", dialled="shadow")
    model.submit(JobNotification=when, **ONE_RETRY)
    only = Startd(model, "a")
    assert only.offer() and only.exit(1) and not only.exit(1)
    assert [(each.event, each.addresses) for each in model.sent(Notify)] == [(e, ["alice"]) for e in events]


def test_a_users_text_is_no_option_and_no_command_for_the_mail_program(model):
    model.connect(Role.SHADOW, "shadow", dialled="shadow")
    model.submit(JobNotification=2, NotifyUser="-Smta=x", JobBatchName="one\n~!two")
    only = Startd(model, "a")
    assert only.offer() and not only.exit(0)
    (notice,) = model.sent(Notify)
    assert notice.addresses == [] and "Batch: one ~!two\n" in notice.text


def test_a_missing_mail_program_is_logged_once_for_each_cluster(tmp_path):
    model = ModelSchedd(tmp_path)
    model.submit(2, JobNotification=2)
    only = Startd(model, "a")
    assert only.offer() and only.exit(0) and not only.exit(0)
    assert len(model.logged("notification_not_sent")) == 1
