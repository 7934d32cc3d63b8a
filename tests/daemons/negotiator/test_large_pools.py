"""In a large pool, rounds are larger, have pauses between them, and wait for their answers."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.daemons.negotiator.inventory.slots import Slot
from pybatchd.daemons.negotiator.matching.round_timing import RoundTimer
from support.model_pool import ModelPool


def unanswering_pool(folder, machines, cpus):
    model = ModelPool(folder)
    model.on_match = lambda match: None
    for number in range(machines):
        model.add_machine(f"m{number}", cpus)
    model.submit("ann", 100_000, seconds=1e9)
    return model.run(0)


@pytest.mark.parametrize(("machines", "matches"), [(50, 2 * 500), (6000, 2 * 600)])
def test_at_most_two_rounds_of_matches_are_pending(tmp_path, machines, matches):
    assert len(unanswering_pool(tmp_path, machines, cpus=100).matches) == matches


def test_a_match_that_queues_behind_many_has_longer_to_be_answered(tmp_path):
    model = unanswering_pool(tmp_path, machines=1000, cpus=1)
    assert len(model.matches) == 1000
    # The first round's machines are given up. Each one that is heard from again is matched anew.
    model.run(6)
    for number in range(1000):
        model.add_machine(f"m{number}", cpus=1)
    again = {match.slot for match in model.run(1).matches[1000:]}
    assert again == {match.slot for match in model.matches[:500]}


@pytest.mark.parametrize(("slots", "may_begin"), [(100, True), (100_000, False)])
def test_only_a_large_pool_pauses_after_a_round(slots, may_begin):
    timer = RoundTimer()
    timer.begin_round(slots, now=10)
    timer.end_round(11)
    timer.end_round(12)
    assert (timer.paused_until <= 12.9) is may_begin
    assert timer.paused_until <= 13


def test_slots_share_a_view_only_if_jobs_cannot_tell_them_apart():
    def view(**attributes):
        ad = ClassAd({"Cpus": 1, "Requirements": Expr("Start"), "Start": Expr("Level > 0"), **attributes})
        return Slot("slot", ad, "host").view(frozenset({"opsys"}))

    assert view(Level=1, Name="a") is view(Level=1, Name="b", Cpus=8)
    unlike = [{"Level": 1}, {"Level": True}, {"Level": 1, "OpSys": "X"}, {"Start": Expr("Other")}]
    unlike += [{"Start": Expr("Other"), "Other": 1}, {"PartitionableSlot": True}]
    assert len({view(**each).signature for each in unlike}) == len(unlike)
