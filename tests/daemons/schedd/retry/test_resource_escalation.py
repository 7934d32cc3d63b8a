"""Jobs that outgrow their requests, from the submit file to the schedd's core."""

import itertools

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.claims import ClaimClosed, ClaimGranted
from pybatchd.common.protocol.messages.queue import EditJobs, Selection
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUsage,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.common.submit import Context, read_submit
from support.schedd import SLOT, ModelSchedd, runs_in


def described(tmp_path, lines):
    file = read_submit(
        f"executable = /bin/true\n{lines}\nqueue", "job.sub", Context(str(tmp_path), {}, "ann", 0)
    )
    (cluster,) = file.clusters(itertools.count(1).__next__)
    return cluster.ad, " ".join(map(str, file.warnings))


class Story:
    def __init__(self, tmp_path, lines, config=""):
        self.model = ModelSchedd(tmp_path / "home", config)
        ad, _ = described(tmp_path, lines)
        self.model.submit(
            **{name: value for name, value in ad.items() if "Request" in name or "Default" in name}
        )
        self.startd = self.model.connect(Role.STARTD)
        self.model.tell(self.startd, BundlesHere([]))

    @property
    def job(self):
        return self.model.jobs()[0]

    def start(self):
        """Run the job on a slot of just the size that it requests."""
        slot = ClassAd(SLOT | {name: self.job[f"Request{name}"] for name in ("Memory", "Disk")})
        sent = self.model.tell(self.startd, ClaimGranted("claim", "match", "alice@lab", "", slot))
        (start,) = runs_in(sent)
        self.model.tell(self.startd, RunStarted(start.run, self.model.time, 1))
        return start

    def end(self, start, code, subcode, outcome=RunOutcome.FAILED):
        usage = RunUsage(peak_memory_kib=300 * 1024, disk_kib=5000 * 1024)
        ended = RunEnded(
            start.run, outcome, 0, usage, reason="too much", hold_code=code, hold_subcode=subcode
        )
        self.model.tell(self.startd, ClaimClosed("claim"), ended)

    def requests_until_held(self, name, code, subcode):
        requests = []
        while self.job["JobStatus"] == JobStatus.IDLE and len(requests) < 10:
            start = self.start()
            requests.append(start.job[name])
            self.end(start, code, subcode)
        return requests


@pytest.mark.parametrize(
    ("lines", "requests"),
    [
        ("request_memory = 100", [100]),
        ("request_memory = 100\nretry_request_memory = 1G, 2G", [100, 1024, 2048]),
        ("request_memory = 100, 200, 300", [100, 200, 300]),
        ("retry_request_memory = 1G", [128, 1024]),
        ("request_memory = 100\nretry_request_memory = RequestMemory * 4", [100, 400]),
        (
            "request_memory = 100\nretry_request_memory = 150, max({RequestMemory, MemoryUsage})",
            [100, 150, 300],
        ),
        ("request_memory = 100\nretry_request_memory = MemoryUsage", [100, 300]),
        ("request_memory = 100\nretry_request_memory_max = 1G", [100, 1024]),
        ("request_memory = 100\nretry_request_memory_increase = 50", [100, 150]),
        (
            "request_memory = 1G\nretry_request_memory_increase = 1G\nretry_request_memory_max = 2500",
            [1024, 2048, 2500],
        ),
        (
            "retry_request_memory_increase = RequestMemory * 2\nretry_request_memory_max = 512",
            [128, 256, 512],
        ),
    ],
)
def test_a_job_is_retried_with_each_of_its_sizes_and_is_then_held(tmp_path, lines, requests):
    story = Story(tmp_path, lines)
    assert story.requests_until_held("RequestMemory", 34, 0) == requests
    assert (story.job["HoldReasonCode"], story.job["HoldReasonSubCode"]) == (34, 102)
    assert "NumJobCompletions" not in story.job or story.job["NumJobCompletions"] == 0


def test_a_job_does_not_grow_past_the_sites_rules(tmp_path):
    rules = "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = TARGET.RequestMemory <= 500"
    story = Story(tmp_path, "request_memory = 100, 400, 800", rules)
    assert story.requests_until_held("RequestMemory", 34, 102) == [100, 400]
    assert "SUBMIT_REQUIREMENT_Small" in story.job["HoldReason"]


def test_disk_grows_when_the_machines_policy_holds_the_job_for_it(tmp_path):
    story = Story(
        tmp_path, "request_disk = 1M\nretry_request_disk_increase = 2M\nretry_request_disk_max = 4M"
    )
    assert story.requests_until_held("RequestDisk", 21, 104) == [1024, 3072, 4096]


def test_a_job_that_overfills_a_disk_asks_for_more(tmp_path):
    story = Story(tmp_path, "request_disk = 1M\nretry_request_disk = 8G")
    story.end(story.start(), 12, 28, RunOutcome.LOST)
    assert (story.job["JobStatus"], story.job["RequestDisk"]) == (JobStatus.IDLE, 8 * 2**20)


def test_a_hold_for_disk_states_the_peak_and_the_line_to_add(tmp_path):
    story = Story(tmp_path, "request_disk = 1G\nretry_request_memory = 1G")
    story.end(story.start(), 21, 104)
    assert "at least 5000 MB of the 1024 MB" in story.job["HoldReason"]
    assert "`retry_request_disk = 10000M`" in story.job["HoldReason"]


def test_a_job_whose_request_was_raised_during_its_run_is_retried_and_not_held(tmp_path):
    story = Story(tmp_path, "")
    start = story.start()
    story.model.ask(story.model.alice, EditJobs(Selection(["1"]), ClassAd({"RequestMemory": 900})))
    story.end(start, 34, 102)
    again = story.start().job
    assert (again["RequestMemory"], again["MemoryIsDefault"]) == (900, False)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("retry_request_memory = 4G, 2G", "larger"),
        ("retry_request_memory = lots", "not a size"),
        ("retry_request_disk = 4 GG", "unknown unit"),
        ("retry_request_memory_increase = 0", "no increase"),
        ("retry_request_memory_increase = MemoryUsage * 2", "no increase"),
    ],
)
def test_sizes_that_make_no_sense_are_refused_with_their_line(tmp_path, lines, complaint):
    with pytest.raises(UserError, match=f"job.sub:2.*{complaint}"):
        described(tmp_path, lines)


def test_retry_request_lines_that_would_do_nothing_are_refused(tmp_path):
    with pytest.raises(UserError, match="gives the sizes too"):
        described(tmp_path, "retry_request_memory = 2G\nretry_request_memory_max = 4G")
    with pytest.raises(UserError, match="larger"):
        described(tmp_path, "request_memory = 4G\nretry_request_memory = 2G")
