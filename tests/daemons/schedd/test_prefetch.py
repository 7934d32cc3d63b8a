"""When the schedd prefetches jobs for a slot, and what becomes of them there."""

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.claims import ReleaseClaim
from pybatchd.common.protocol.messages.queue import Action, EditJobs, Selection
from pybatchd.common.protocol.messages.runs import (
    RunEnded,
    RunOutcome,
    RunsHere,
    RunStarted,
    StartRun,
    StopRun,
    WithdrawRun,
)
from pybatchd.common.protocol.roles import Role
from support.schedd import ModelSchedd


class Story:
    """One slot, whose first job has ended. `starts` are the runs that the schedd then sent."""

    def __init__(self, folder, jobs=20, took_s=0.01, code=0, config=""):
        self.schedd = ModelSchedd(folder, config)
        self.schedd.submit(jobs)
        self.startd, first = self.schedd.start_one()
        self.schedd.time += took_s
        self.starts = self.finish(first, code)

    def hears(self, *reports):
        return self.schedd.tell(self.startd, *reports)

    def finish(self, start, code=0):
        now = self.schedd.time
        sent = self.hears(
            RunStarted(start.run, now, 1), RunEnded(start.run, RunOutcome.EXITED, now, exit_code=code)
        )
        return [each for each in sent if isinstance(each, StartRun)]

    def ends(self, start, outcome, **details):
        return self.hears(RunEnded(start.run, outcome, self.schedd.time, **details))

    def job(self, start):
        return next(ad for ad in self.schedd.jobs() if f"1.{ad['ProcId']}" == start.job_id)


def test_a_prefetched_job_shows_as_idle_until_it_starts(tmp_path):
    story = Story(tmp_path)
    present, following = story.starts
    assert (present.after, following.after) == ("", present.run)
    assert (following.job["JobStatus"], following.job["NumJobMatches"]) == (JobStatus.RUNNING, 1)
    assert story.job(following)["JobStatus"] == JobStatus.IDLE
    assert "RemoteHost" not in story.job(following)

    story.finish(present)
    story.hears(RunStarted(following.run, story.schedd.time, 1))
    job = story.job(following)
    assert (job["JobStatus"], job["RemoteHost"], job["NumJobMatches"]) == (JobStatus.RUNNING, "slot1@host", 1)


@pytest.mark.parametrize(
    "circumstance", [{"took_s": 0.2}, {"code": 1}, {"jobs": 3}, {"config": "MAX_PREFETCHED_JOBS = 0"}]
)
def test_long_failing_and_last_jobs_are_not_prefetched(tmp_path, circumstance):
    assert [start.after for start in Story(tmp_path, **circumstance).starts] == [""]


def test_a_returned_job_is_unchanged_and_its_next_run_has_a_new_name(tmp_path):
    story = Story(tmp_path)
    present, following = story.starts
    before = story.job(following)
    assert not any(isinstance(each, ReleaseClaim) for each in story.ends(following, RunOutcome.RETURNED))
    assert story.job(following) == before

    again = story.finish(present)[0]
    assert (again.job_id, again.after) == (following.job_id, "")
    assert again.run != following.run


def test_an_edit_withdraws_a_prefetched_job_and_a_removal_stops_it(tmp_path):
    story = Story(tmp_path)
    schedd, following = story.schedd, story.starts[1]
    schedd.ask(schedd.alice, EditJobs(Selection(["1"]), ClassAd({"Colour": "red"})))
    assert schedd.sent(WithdrawRun) == [WithdrawRun(following.run)]

    schedd.act(Action.REMOVE, following.job_id)
    assert [each.run for each in schedd.sent(StopRun)] == [following.run]
    story.ends(following, RunOutcome.RETURNED)
    assert schedd.jobs(history=True)[0]["JobStatus"] == JobStatus.REMOVED


def test_a_prefetched_job_that_cannot_start_is_held(tmp_path):
    story = Story(tmp_path)
    present, following = story.starts
    story.finish(present)
    story.ends(
        following, RunOutcome.FAILED, reason="no such file", hold_code=HoldCode.FAILED_TO_CREATE_PROCESS
    )
    job = story.job(following)
    assert (job["JobStatus"], job["LastRemoteHost"]) == (JobStatus.HELD, "slot1@host")


def test_a_restarted_schedd_takes_the_result_of_a_prefetched_job(tmp_path):
    story = Story(tmp_path)
    story.schedd.restart()
    story.startd = story.schedd.connect(Role.STARTD)
    story.hears(RunsHere([start.run for start in story.starts]))
    for start in story.starts:
        story.finish(start)
    history = story.schedd.jobs(history=True)
    assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in history] == [(JobStatus.COMPLETED, 1)] * 3
