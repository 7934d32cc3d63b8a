"""A machine's limits fire on time, whatever the polling interval and the order of the templates."""

import pytest

from pybatchd.common.protocol.messages.machine import PauseMachine
from pybatchd.common.protocol.messages.runs import (
    RunOutcome,
    RunUpdate,
    RunUsage,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role


@pytest.mark.parametrize(
    "policy",
    [
        "use POLICY : Hold_If_Runtime_Exceeds(7)",
        "use POLICY : Preempt_If_Runtime_Exceeds(7)",
        "use POLICY : Limit_Job_Runtimes(7)",
        "PREEMPT = TotalJobRunTime > 7",
        "PREEMPT_VANILLA = CurrentTime - JobStart > 7",
    ],
)
@pytest.mark.parametrize("interval_s", [5, 300])
def test_a_runtime_limit_fires_within_a_second_of_its_time(bench, policy, interval_s):
    machine = bench(f"{policy}\nPOLLING_INTERVAL = {interval_s}")
    machine.run()
    machine.wait(7.9)
    assert machine.told(Role.STARTER, StopRun) == []
    machine.wait(0.2)
    assert len(machine.told(Role.STARTER, StopRun)) == 1


@pytest.mark.parametrize("other", ["Desktop", "Always_Run_Jobs", "Limit_Job_Runtimes"])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_memory_limit_holds_before_or_after_another_template(bench, other, order):
    machine = bench("\n".join(f"use POLICY : {name}" for name in order(["Hold_If_Memory_Exceeded", other])))
    run = machine.run()
    machine.hear(Role.STARTER, RunUpdate(run, RunUsage(memory_kib=500_000)))
    assert [stop.cause for stop in machine.told(Role.STARTER, StopRun)] == [StopCause.HOLD]

    # The job had already exited by itself.
    machine.end(run, RunOutcome.EXITED)
    assert [report.outcome for report in machine.results()] == [RunOutcome.EXITED]


def test_a_pause_whose_end_no_ad_could_hold_is_refused(bench):
    startd = bench()
    startd.hear(Role.CLIENT, PauseMachine(1e300))
    assert "longer than a year" in startd.told(Role.CLIENT, Refusal)[0].problem
    assert startd.slot_state("slot1") == "Unclaimed/Idle"
