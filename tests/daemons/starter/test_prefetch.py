"""A run in line begins when the one before it succeeds, and comes back in every other case."""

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


class Story:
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

    def hears(self, message):
        self.at(0, Received(self.startd, message))

    def add(self, name, after):
        self.hears(StartRun(name, "1.0", ClassAd(), lease_s=90, transfer=False, after=after))

    def exits(self, name, code=0, time=0):
        self.at(time, Finished(RunEnded(name, RunOutcome.EXITED, time, exit_code=code)))

    def ended(self, outcome=RunOutcome.RETURNED):
        return "".join(
            each.run for each in self.sent if isinstance(each, RunEnded) and each.outcome is outcome
        )


def test_each_success_begins_the_next_and_a_failure_returns_the_rest():
    story = Story("abcd")
    assert story.launched == "a"
    story.exits("a")
    story.exits("b", code=1)
    assert (story.launched, story.ended()) == ("ab", "cd")


@pytest.mark.parametrize(("code", "launched", "returned"), [(0, "ab", ""), (1, "a", "b")])
def test_a_run_that_arrives_after_the_end_of_the_one_before_has_the_same_fate(code, launched, returned):
    story = Story("a")
    story.exits("a", code)
    story.add("b", after="a")
    assert (story.launched, story.ended()) == (launched, returned)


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
def test_orders_cut_the_line_short(order, launched, returned):
    story = Story()
    story.hears(order)
    story.exits("a")
    assert (story.launched, story.ended()) == (launched, returned)


def test_a_turn_that_comes_late_is_not_taken():
    story = Story()
    assert story.core.wake_at == MAX_PREFETCH_WAIT_S
    story.exits("a", time=MAX_PREFETCH_WAIT_S)
    assert (story.launched, story.ended()) == ("a", "bc")


def test_a_new_startd_hears_only_of_runs_that_began():
    story = Story()
    story.at(0, Disconnected(story.startd), Connected(Peer(Role.STARTD, "host", "me")))
    assert [each.runs for each in story.sent if isinstance(each, RunsHere)] == [[], ["a"]]


def test_results_gather_while_the_slot_has_work_but_not_for_long():
    story = Story("abcdefg")
    story.exits("a")
    assert story.ended(RunOutcome.EXITED) == ""
    story.at(story.core.wake_at)
    assert (story.ended(RunOutcome.EXITED), story.ended()) == ("a", "")

    for name in "bcd":
        story.exits(name, time=0.1)
    assert story.ended(RunOutcome.EXITED) == "abcd"
