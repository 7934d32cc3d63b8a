"""The startd approves a bundle at once, and recalls it when it has to act on one of its runs."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.protocol.messages.claims import ClaimClosed, Recall
from pybatchd.common.protocol.messages.machine import DrainMachine, DrainSpeed, VacateSlots
from pybatchd.common.protocol.messages.runs import (
    ForgetBundles,
    FreezeRun,
    RecallBundle,
    RunAnnounced,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    StartBundle,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.roles import Role

SCHEDD, STARTER = Role.SCHEDD, Role.STARTER
POLICY = """
    START = TARGET.Banned =!= true && TARGET.ProcId =!= 3
    WANT_SUSPEND = Mood =?= "suspend"
    SUSPEND = true
    CONTINUE = false
    PREEMPT = Mood =?= "preempt"
    IS_OWNER = Mood =?= "owner"
"""


def send(machine, name, claim, count=3, **fields):
    """Send the bundle `name`, whose runs are name0, name1 and so on."""
    machine.send_bundle(name, claim, {f"{name}{n}": f"{name}.{n}" for n in range(count)}, **fields)


def report(machine, bundle, ended, returned=()):
    rows = [RunEnded(run, RunOutcome.EXITED, machine.now.wall, exit_code=0) for run in ended]
    machine.hear(STARTER, message := RunsEnded(bundle, rows, list(returned)))
    return message


def announce(machine, run):
    machine.hear(STARTER, RunAnnounced(run[0], run, machine.now.wall), RunStarted(run, machine.now.wall, 7))


@pytest.fixture
def working(bench):
    """Return a machine and its claim, on which the bundle "a" is at work and "b" waits."""
    machine = bench(POLICY)
    claim = machine.claim()
    send(machine, "a", claim)
    send(machine, "b", claim, after="a")
    assert [(start.bundle, start.after) for start in machine.told(STARTER)] == [("a", ""), ("b", "a")]
    return machine, claim


def test_results_are_passed_on_once_and_the_slot_is_busy_until_the_last(working):
    machine, _ = working
    first = report(machine, "a", ["a0", "a1", "a2"])
    report(machine, "a", ["a0", "a1", "a2"])
    report(machine, "b", ["a0", "made-up"])
    assert machine.told(SCHEDD) == [first]
    assert (machine.slot_state(), machine.ads["slot1_1"]["JobId"]) == ("Claimed/Busy", "b.0")
    report(machine, "b", ["b0"], ["b1", "b2"])
    assert machine.slot_state() == "Claimed/Idle"


@pytest.mark.parametrize("how", [{"job": {"Banned": True}}, {"count": 4}], ids=["its kind", "one job"])
def test_a_bundle_with_a_job_that_start_refuses_never_reaches_the_starter(working, how):
    machine, claim = working
    send(machine, "c", claim, after="b", **how)
    (refusal,) = machine.told(SCHEDD)
    assert (refusal.ended, refusal.returned[:3]) == ([], ["c0", "c1", "c2"])
    assert machine.told(STARTER, StartBundle) == []


@pytest.mark.parametrize(
    ("cause", "order"),
    [
        (lambda machine: machine.probe(Mood="suspend"), FreezeRun),
        (lambda machine: machine.probe(Mood="preempt"), StopRun),
        (lambda machine: machine.probe(Mood="owner"), None),
        (lambda machine: machine.hear(Role.CLIENT, DrainMachine("", DrainSpeed.FAST)), StopRun),
        (lambda machine: machine.hear(Role.CLIENT, VacateSlots([], fast=True)), StopRun),
        (lambda machine: machine.hear(Role.COLLECTOR, Recall("host", ["slot1_1@host"])), None),
        (lambda machine: machine.hear(SCHEDD, RecallBundle("a")), None),
        (lambda machine: machine.hear(SCHEDD, ForgetBundles(["a"])), StopRun),
    ],
    ids=["SUSPEND", "PREEMPT", "IS_OWNER", "pydrain", "pyvacate", "negotiator", "schedd", "forgotten"],
)
def test_short_jobs_are_recalled_at_once_and_the_one_in_the_slot_is_then_policed(working, cause, order):
    machine, claim = working
    cause(machine)
    assert machine.told(STARTER) == [RecallBundle("b")]
    send(machine, "c", claim, after="b")
    assert machine.told(SCHEDD, RunsEnded) == [RunsEnded("c", [], ["c0", "c1", "c2"])]

    report(machine, "a", ["a0"], ["a2"])
    report(machine, "b", [], ["b0", "b1", "b2"])
    announce(machine, "a1")
    orders = {(type(each), each.run) for each in machine.told(STARTER)}
    assert orders == ({(order, "a1")} if order else set())


def test_a_recalled_claim_closes_before_its_last_results(working):
    machine, claim = working
    machine.hear(Role.COLLECTOR, Recall("host", ["slot1_1@host"]))
    report(machine, "b", [], ["b0", "b1", "b2"])
    last = report(machine, "a", ["a0"], ["a1", "a2"])
    assert machine.told(SCHEDD)[-2:] == [ClaimClosed(claim), last]


def test_a_new_startd_keeps_an_order_until_the_starter_announces_its_run_again(working):
    machine, _ = working
    machine.boot()
    machine.hear(SCHEDD, StopRun("a1", StopCause.HOLD, 5, "held"))
    report(machine, "a", ["a0"], ["a2"])
    announce(machine, "a1")
    assert machine.told(STARTER, StopRun) == [StopRun("a1", StopCause.HOLD, 5, "held")]


def test_a_lease_counts_from_the_last_result_that_the_schedd_acknowledged(working):
    machine, claim = working
    machine.wait(0.1)
    report(machine, "a", ["a0", "a1", "a2"])
    known_at = machine.time
    machine.wait(0.1)
    report(machine, "b", ["b0", "b1", "b2"])
    machine.hear(SCHEDD, ForgetBundles(["a"]))
    send(machine, "c", claim, after="b")
    assert (machine.starts["c"].after, machine.starts["c"].lease_from) == ("", known_at)


def test_a_waiting_job_sees_nothing_of_the_job_before_it(working):
    machine, claim = working
    job = {"RequestMemory": Expr("ifThenElse(isUndefined(MemoryUsage), 100, 2 * MemoryUsage)")}
    send(machine, "c", claim, after="b", transfer=True, job=job)
    start = machine.starts["c"]
    request = start.kinds[0].ad.number("RequestMemory", target=start.slot)
    assert (request, start.slot.get("JobId")) == (100, None)
