"""A host that is stopping waits for another host's schedd only while it has a result to hand over."""

import pytest

from pybatchd.common.protocol.messages.runs import ForgetBundles, RunOutcome
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import WindDownChanged


@pytest.mark.parametrize(("outcome", "is_given_up"), [(RunOutcome.STOPPED, True), (RunOutcome.EXITED, False)])
def test_a_silent_schedd_is_awaited_for_a_result_but_not_for_an_eviction(bench, outcome, is_given_up):
    machine = bench()
    run = machine.run()
    machine.feed(WindDownChanged(WindDown.EVICT, 5))
    machine.end(run, outcome)
    assert not machine.core.is_quiet()

    machine.wait(4)
    assert machine.core.is_quiet() == is_given_up
    assert (
        machine.told(Role.STARTER, ForgetBundles) == [ForgetBundles([run], keeps_journal=True)] * is_given_up
    )
