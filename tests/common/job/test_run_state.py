"""The table of a run's transitions keeps the promises that the daemons rely on."""

from itertools import product

from pybatchd.common.job.run_state import BEING_STOPPED, STARTED, WAITING_FOR_SLOT, RunEvent, RunState

MOVES = [(state, state.after(event)) for state, event in product(RunState, RunEvent)]


def test_every_run_can_end_and_then_stays_ended():
    assert {state.after(RunEvent.ENDS) for state in RunState} == {RunState.ENDED}
    assert {after for before, after in MOVES if before is RunState.ENDED} == {RunState.ENDED}


def test_a_repeated_event_changes_nothing():
    for state, event in product(RunState, RunEvent):
        assert state.after(event).after(event) is state.after(event)


def test_no_event_undoes_a_stop_order_a_start_or_getting_the_slot():
    for before, after in MOVES:
        assert before in WAITING_FOR_SLOT or after not in WAITING_FOR_SLOT
        assert before not in BEING_STOPPED or after in {*BEING_STOPPED, RunState.ENDED}
        assert before not in STARTED or after in {*STARTED, RunState.KILLING, RunState.ENDED}
