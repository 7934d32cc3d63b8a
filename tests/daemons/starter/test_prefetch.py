"""A prefetched run starts when the run before it succeeds, and is returned in every other case."""

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import (
    MAX_PREFETCH_WAIT_S,
    FreezeRun,
    RunEnded,
    RunOutcome,
    RunsHere,
    StartRun,
    StopCause,
    StopRun,
    WithdrawRun,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Connected, Disconnected, Now, Peer, Received, Send
from pybatchd.daemons.starter.core import CoreSettings, StarterCore
from pybatchd.daemons.starter.events import Finished, Launch


class CoreDriver:
    """The first of the named runs has the slot, and the others wait in that order."""

    def __init__(self, names="abc"):
        self.core = StarterCore(CoreSettings(update_interval_s=10, min_free_memory_kib=0))
        self.startd = Peer(Role.STARTD, "host", "me")
        self.launched, self.sent = "", []
        self.at(0, Connected(self.startd))
        for before, name in zip(["", *names], names, strict=False):
            self.add(name, before)

    def at(self, time, *events):
        for effect in self.core.step(list(events), Now(time, time)):
            if isinstance(effect, Launch):
                self.launched += effect.start.run
            elif isinstance(effect, Send):
                self.sent.append(effect.message)
        self.core.validate()

    def receive(self, message):
        self.at(0, Received(self.startd, message))

    def add(self, name, after):
        self.receive(StartRun(name, "1.0", ClassAd(), lease_s=90, transfer=False, after=after))

    def exits(self, name, code=0, time=0):
        self.at(time, Finished(RunEnded(name, RunOutcome.EXITED, time, exit_code=code)))

    def ended(self, outcome=RunOutcome.RETURNED):
        return "".join(
            each.run for each in self.sent if isinstance(each, RunEnded) and each.outcome is outcome
        )


def test_each_success_launches_the_next_prefetched_run_and_a_failure_returns_the_others():
    driver = CoreDriver("abcd")
    assert driver.launched == "a"
    driver.exits("a")
    driver.exits("b", code=1)
    assert (driver.launched, driver.ended()) == ("ab", "cd")


@pytest.mark.parametrize(("code", "launched", "returned"), [(0, "ab", ""), (1, "a", "b")])
def test_a_run_that_arrives_after_its_predecessor_ended_starts_only_if_that_succeeded(
    code, launched, returned
):
    driver = CoreDriver("a")
    driver.exits("a", code)
    driver.add("b", after="a")
    assert (driver.launched, driver.ended()) == (launched, returned)


@pytest.mark.parametrize(
    ("order", "launched", "returned"),
    [
        (StopRun("a", StopCause.VACATE, 5, ""), "a", "bc"),
        (FreezeRun("a", True), "a", "bc"),
        (StopRun("b", StopCause.HOLD, 5, ""), "a", "bc"),
        (WithdrawRun("c"), "ab", "c"),
        (WithdrawRun("a"), "ab", ""),
    ],
)
def test_a_stop_freeze_or_withdrawal_returns_the_prefetched_runs_behind_it(order, launched, returned):
    driver = CoreDriver()
    driver.receive(order)
    driver.exits("a")
    assert (driver.launched, driver.ended()) == (launched, returned)


def test_a_prefetched_run_that_has_waited_too_long_is_returned():
    driver = CoreDriver()
    assert driver.core.wake_at == MAX_PREFETCH_WAIT_S
    driver.exits("a", time=MAX_PREFETCH_WAIT_S)
    assert (driver.launched, driver.ended()) == ("a", "bc")


def test_a_new_startd_hears_only_of_runs_that_began():
    driver = CoreDriver()
    driver.at(0, Disconnected(driver.startd), Connected(Peer(Role.STARTD, "host", "me")))
    assert [each.runs for each in driver.sent if isinstance(each, RunsHere)] == [[], ["a"]]


def test_results_are_batched_briefly_while_the_slot_has_work_queued():
    driver = CoreDriver("abcdefg")
    driver.exits("a")
    assert driver.ended(RunOutcome.EXITED) == ""
    driver.at(driver.core.wake_at)
    assert (driver.ended(RunOutcome.EXITED), driver.ended()) == ("a", "")

    for name in "bcd":
        driver.exits(name, time=0.1)
    assert driver.ended(RunOutcome.EXITED) == "abcd"
