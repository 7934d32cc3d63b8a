"""The starter's core handles leases, stops and controllers, on a clock that the test sets."""

import signal

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    LeasesRenewed,
    RenewLeases,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    RunUsage,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Close, Connected, Disconnected, Log, Now, Peer, Received, Send
from pybatchd.daemons.starter.core import CoreSettings, StarterCore
from pybatchd.daemons.starter.events import Finished, Measured
from pybatchd.daemons.starter.exit_policy import soft_signal
from pybatchd.daemons.starter.orders import AskToStop, Kill, OpenBundle, ServeSlot
from support.runs import bundle_of_one


class CoreDriver:
    """A core whose startd has started the run "a", with a lease of 90 s, at time 0."""

    def __init__(self):
        self.core = StarterCore(CoreSettings(update_interval_s=10, min_free_memory_kib=1000))
        self.startd = Peer(Role.STARTD, "host", "me")
        self.start = bundle_of_one("a", "1.0", ClassAd(), lease_s=90)
        self.at(0, Connected(self.startd))
        assert [type(each) for each in self.receive(0, self.start)] == [OpenBundle, ServeSlot]
        self.at(1)

    def at(self, time, *events):
        effects = self.core.step(list(events), Now(time, time))
        self.core.validate()
        return [each.message if isinstance(each, Send) else each for each in effects if type(each) is not Log]

    def receive(self, time, message):
        return self.at(time, Received(self.startd, message))

    def finish_as_stopped(self, time):
        return self.at(time, Finished(RunEnded("a", RunOutcome.STOPPED, time)))


@pytest.fixture
def driver():
    return CoreDriver()


def test_a_lease_counts_from_the_renewal_request_and_a_late_answer_does_not_save_the_job(driver):
    assert driver.core.wake_at == 30
    assert driver.at(30) == [RenewLeases(30, ["a"])]
    driver.receive(59, LeasesRenewed(30, ["a"]))
    assert Kill("a") not in driver.at(119)

    assert driver.core.wake_at == 120
    assert Kill("a") in driver.receive(120, LeasesRenewed(119, ["a"]))
    assert driver.finish_as_stopped(121)[0].ended[0].outcome is RunOutcome.LOST


def test_a_repeated_start_is_ignored_and_a_repeated_stop_can_only_shorten_the_grace_time(driver):
    assert driver.receive(1, driver.start) == []
    assert driver.receive(1, StopRun("a", StopCause.VACATE, 10, "drain")) == [AskToStop("a", 15, True)]
    assert driver.receive(2, StopRun("a", StopCause.VACATE, 20, "drain")) == []
    assert driver.core.wake_at == 11
    driver.receive(3, StopRun("a", StopCause.REMOVE, 2, "removed"))
    assert driver.at(5) == [Kill("a", is_hold_or_removal=True)]
    assert driver.finish_as_stopped(6) == [
        RunsEnded("a", [RunEnded("a", RunOutcome.STOPPED, 6, reason="drain")])
    ]


def test_a_job_that_finished_by_itself_keeps_its_result_through_a_stop(driver):
    driver.receive(1, StopRun("a", StopCause.VACATE, 0, "drain"))
    result = RunEnded("a", RunOutcome.EXITED, 1, exit_code=0)
    assert driver.at(1, Finished(result)) == [RunsEnded("a", [result])]
    assert not driver.core.is_quiet
    driver.receive(2, ForgetBundles(["a"]))
    assert driver.core.is_quiet


def test_an_unwanted_run_is_killed_and_listed_until_it_is_gone(driver):
    assert driver.receive(1, ForgetBundles(["a"])) == [Kill("a")]
    assert not driver.core.is_quiet
    driver.finish_as_stopped(2)
    assert driver.core.is_quiet


def test_a_new_startd_replaces_the_old_and_the_schedd_cannot_touch_its_runs(driver):
    started = RunStarted("a", 1, pid=77)
    driver.at(1, started)
    old, driver.startd = driver.startd, Peer(Role.STARTD, "host", "me")
    greeting = [Close(old), BundlesHere(["a"], [driver.start]), started, RenewLeases(2, ["a"])]
    assert driver.at(2, Connected(driver.startd), Disconnected(old)) == greeting

    schedd = Peer(Role.SCHEDD, "host", "me")
    stop = StopRun("a", StopCause.REMOVE, 0, "")
    assert driver.at(3, Connected(schedd), Received(schedd, stop), Received(old, stop)) == [BundlesHere([])]
    assert driver.receive(4, stop) == [Kill("a", is_hold_or_removal=True)]


def test_usage_is_reported_early_then_at_intervals_and_when_memory_jumps(driver):
    def is_reported(time, peak_kib):
        return bool(driver.at(time, Measured("a", RunUsage(peak_memory_kib=peak_kib), False, 10**6)))

    driver.at(0, RunStarted("a", 0, pid=77))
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
