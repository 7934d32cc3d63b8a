"""The startd's core on a desktop: a session that it cannot observe, and a machine that sleeps."""

from pybatchd.common.protocol.messages.runs import RunOutcome, StopRun
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import WindDownChanged


def test_a_session_that_cannot_be_observed_is_advertised_and_logged_once(bench):
    machine = bench("use POLICY : Desktop")
    machine.measure(keyboard_idle_s=0, desktop_problem="no idle time")
    machine.wait(20)
    assert (machine.slot_state("slot1"), machine.ads["slot1"]["DesktopProblem"]) == (
        "Owner/Idle",
        "no idle time",
    )
    assert len(machine.lines("desktop_not_observed")) == 1

    machine.probe(KeyboardIdle=5000)
    assert machine.slot_state("slot1") == "Unclaimed/Idle"
    assert "DesktopProblem" not in machine.ads["slot1"]


def test_sleep_evicts_without_retirement_and_the_machine_opens_again_on_waking(bench):
    machine = bench("MaxJobRetirementTime = 9999")
    run = machine.run()
    machine.feed(WindDownChanged(WindDown.SLEEP, 3.0))
    (stop,) = machine.told(Role.STARTER, StopRun)
    assert (stop.grace_s, stop.reason) == (3.0, "the machine is going to sleep")
    machine.end(run, RunOutcome.STOPPED)
    assert machine.answer(machine.match()) == "the machine is going to sleep"

    machine.feed(WindDownChanged(WindDown.NO, 0.0))
    assert machine.answer(machine.match()) == ""
