"""Leases, stops and controllers, with time in the test's hands."""

import signal

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import (
    ForgetRuns,
    LeasesRenewed,
    RenewLeases,
    RunEnded,
    RunOutcome,
    RunsHere,
    RunStarted,
    RunUsage,
    StartRun,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Close, Connected, Disconnected, Log, Now, Peer, Received, Send
from pybatchd.daemons.starter.core import CoreSettings, StarterCore
from pybatchd.daemons.starter.events import AskToStop, Finished, Kill, Launch, Measured, Started
from pybatchd.daemons.starter.exit_policy import soft_signal


class Story:
    """A core whose startd has started the run "a", with a lease of 90 s, at time 0."""

    def __init__(self):
        self.core = StarterCore(CoreSettings(update_interval_s=10, min_free_memory_kib=1000))
        self.startd = Peer(Role.STARTD, "host", "me")
        self.start = StartRun("a", "1.0", ClassAd(), lease_s=90, transfer=False)
        self.at(0, Connected(self.startd))
        assert self.hears(0, self.start) == [Launch(self.start, None)]

    def at(self, time, *events):
        effects = self.core.step(list(events), Now(time, time))
        self.core.validate()
        return [each.message if isinstance(each, Send) else each for each in effects if type(each) is not Log]

    def hears(self, time, message):
        return self.at(time, Received(self.startd, message))

    def is_cut_short(self, time):
        return self.at(time, Finished(RunEnded("a", RunOutcome.STOPPED, time)))


@pytest.fixture
def story():
    return Story()


def test_a_lease_counts_from_the_asking_and_a_late_answer_revives_nothing(story):
    assert story.core.wake_at == 30
    assert story.at(30) == [RenewLeases(30, ["a"])]
    story.hears(59, LeasesRenewed(30, ["a"]))
    assert Kill("a") not in story.at(119)

    assert story.core.wake_at == 120
    assert Kill("a") in story.hears(120, LeasesRenewed(119, ["a"]))
    assert story.is_cut_short(121)[0].outcome is RunOutcome.LOST


def test_repeats_start_nothing_and_can_only_shorten_a_stop(story):
    assert story.hears(1, story.start) == []
    assert story.hears(1, StopRun("a", StopCause.VACATE, 10, "drain")) == [AskToStop("a", 15, True)]
    assert story.hears(2, StopRun("a", StopCause.VACATE, 20, "drain")) == []
    assert story.core.wake_at == 11
    story.hears(3, StopRun("a", StopCause.REMOVE, 2, "removed"))
    assert story.at(5) == [Kill("a", is_hold_or_removal=True)]
    assert story.is_cut_short(6) == [RunEnded("a", RunOutcome.STOPPED, 6, reason="drain")]


def test_a_job_that_finished_by_itself_keeps_its_result_through_a_stop(story):
    story.hears(1, StopRun("a", StopCause.VACATE, 0, "drain"))
    result = RunEnded("a", RunOutcome.EXITED, 1, exit_code=0)
    assert story.at(1, Finished(result)) == [result]
    assert not story.core.is_quiet
    story.hears(2, ForgetRuns(["a"]))
    assert story.core.is_quiet


def test_an_unwanted_run_is_killed_and_listed_until_it_is_gone(story):
    assert story.hears(1, ForgetRuns(["a"])) == [Kill("a")]
    assert not story.core.is_quiet
    story.is_cut_short(2)
    assert story.core.is_quiet


def test_a_new_startd_replaces_the_old_and_the_schedd_cannot_touch_its_runs(story):
    started = RunStarted("a", 1, pid=77)
    story.at(1, Started(started))
    old, story.startd = story.startd, Peer(Role.STARTD, "host", "me")
    greeting = [Close(old), RunsHere(["a"], [story.start]), started, RenewLeases(2, ["a"])]
    assert story.at(2, Connected(story.startd), Disconnected(old)) == greeting

    schedd = Peer(Role.SCHEDD, "host", "me")
    stop = StopRun("a", StopCause.REMOVE, 0, "")
    assert story.at(3, Connected(schedd), Received(schedd, stop), Received(old, stop)) == [RunsHere([])]
    assert story.hears(4, stop) == [Kill("a", is_hold_or_removal=True)]


def test_usage_is_reported_early_then_at_intervals_and_when_memory_jumps(story):
    def is_reported(time, peak_kib):
        return bool(story.at(time, Measured("a", RunUsage(peak_memory_kib=peak_kib), False, 10**6)))

    story.at(0, Started(RunStarted("a", 0, pid=77)))
    samples = [(0.1, 100), (0.6, 100), (2, 110), (3, 200), (12, 200), (13, 200)]
    assert [is_reported(*each) for each in samples] == [False, True, False, True, False, True]


@pytest.mark.parametrize(
    ("job", "cause", "expected"),
    [
        ({}, StopCause.VACATE, signal.SIGTERM),
        ({"KillSig": "int", "HoldKillSig": "SIGHUP"}, StopCause.REMOVE, signal.SIGINT),
        ({"KillSig": "int", "HoldKillSig": "SIGHUP"}, StopCause.HOLD, signal.SIGHUP),
        ({"KillSig": 3, "RemoveKillSig": "SIGNOPE"}, StopCause.REMOVE, signal.SIGQUIT),
        ({"KillSig": "9999"}, StopCause.VACATE, signal.SIGTERM),
    ],
)
def test_the_soft_signal_is_the_most_specific_valid_one(job, cause, expected):
    assert soft_signal(ClassAd(job), cause) == expected
