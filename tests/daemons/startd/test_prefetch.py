"""The startd approves each run before it is prefetched, and follows the slot from one to the next."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.claims import ClaimClosed, Recall
from pybatchd.common.protocol.messages.runs import (
    ForgetRuns,
    RunEnded,
    RunOutcome,
    StartRun,
    StopCause,
    StopRun,
    WithdrawRun,
)
from pybatchd.common.protocol.roles import Role

SCHEDD, STARTER = Role.SCHEDD, Role.STARTER


def prefetch(machine, claim, name, after, **job):
    machine.hear(SCHEDD, StartRun(name, f"2.{name}", ClassAd(job), 600, False, claim, after=after))


def exits(machine, run, code=0):
    machine.hear(STARTER, RunEnded(run, RunOutcome.EXITED, machine.now.wall, exit_code=code))


def outcomes(machine):
    return {each.run: each.outcome for each in machine.told(SCHEDD, RunEnded)}


@pytest.fixture
def prefetching(bench):
    """A machine, its claim and the run that has the slot, behind which waits the run "b"."""
    machine = bench("START = TARGET.Banned =!= true")
    claim = machine.claim()
    present = machine.run(claim)
    prefetch(machine, claim, "b", present)
    assert machine.told(STARTER, StartRun)[0].after == present
    return machine, claim, present


def test_the_slot_stays_busy_through_a_recall_until_its_prefetched_runs_are_done(prefetching):
    machine, claim, present = prefetching
    machine.hear(Role.COLLECTOR, Recall("host", ["slot1_1@host"]))
    prefetch(machine, claim, "c", "b")
    exits(machine, present)
    assert outcomes(machine) == {"c": RunOutcome.RETURNED, present: RunOutcome.EXITED}
    assert (machine.slot_state(), machine.ads["slot1_1"]["JobId"]) == ("Claimed/Busy", "2.b")

    exits(machine, "b")
    assert machine.told(SCHEDD, ClaimClosed) == [ClaimClosed(claim)]


def test_a_failure_frees_the_slot_and_returns_the_prefetched_runs(prefetching):
    machine, _, present = prefetching
    exits(machine, present, code=1)
    assert (outcomes(machine)["b"], machine.slot_state()) == (RunOutcome.RETURNED, "Claimed/Idle")


def test_a_job_that_start_refuses_never_reaches_the_starter(prefetching):
    machine, claim, _ = prefetching
    prefetch(machine, claim, "c", "b", Banned=True)
    assert (outcomes(machine), machine.told(STARTER)) == ({"c": RunOutcome.RETURNED}, [])


def test_a_prefetched_run_that_begins_despite_a_stop_order_is_stopped(prefetching):
    machine, _, present = prefetching
    machine.hear(SCHEDD, StopRun("b", StopCause.HOLD, 5, "held"))
    assert machine.told(STARTER) == [WithdrawRun("b")]
    exits(machine, present)
    assert machine.told(STARTER) == [StopRun("b", StopCause.HOLD, 5, "held")]


def test_a_lease_counts_from_the_last_result_that_the_schedd_acknowledged(prefetching):
    machine, claim, present = prefetching
    machine.wait(0.1)
    exits(machine, present)
    known_at = machine.time
    machine.wait(0.1)
    exits(machine, "b")
    machine.hear(SCHEDD, ForgetRuns([present]))
    prefetch(machine, claim, "c", "b")
    assert (machine.starts["c"].after, machine.starts["c"].lease_from) == ("", known_at)


def test_a_prefetched_job_sees_nothing_of_the_job_before_it(prefetching):
    machine, claim, _ = prefetching
    job = ClassAd({"RequestMemory": Expr("ifThenElse(isUndefined(MemoryUsage), 100, 2 * MemoryUsage)")})
    machine.hear(SCHEDD, StartRun("c", "2.c", job, 600, True, claim, after="b"))
    slot = machine.starts["c"].slot
    assert (job.number("RequestMemory", target=slot), slot.get("JobId")) == (100, None)
