"""Every policy, broken in every way, in every state: it counts as false or 0, and is logged once."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.protocol.messages.machine import DrainMachine, VacateSlots
from pybatchd.common.protocol.messages.runs import RunOutcome, StopRun
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.startd.model.slot_states import TRANSITIONS, SlotState

# What a probe makes of the attribute Culprit, and the words that the log line must have.
FAULTS = {
    "UNDEFINED": {},
    "ERROR": {"Culprit": Expr("1 / 0")},
    "a string": {"Culprit": "yes"},
    "a circular reference": {"Culprit": Expr("Culprit + 1")},
}
SOUND = {
    "START": "true",
    "IS_OWNER": "Home =?= true",
    "RANK": "1",
    "WANT_SUSPEND": "Hot =?= true",
    "SUSPEND": "true",
    "CONTINUE": "false",
    "PREEMPT": "Evict =?= true",
    "WANT_VACATE": "true",
    "KILL": "false",
    "WANT_HOLD": "false",
    "MAXJOBRETIREMENTTIME": "Retirement ?: 0",
    "MACHINEMAXVACATETIME": "300",
}
VARIED = ("WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_VACATE", "KILL")
# The state that a slot enters when a policy is faulty. In all other cases it stays as it is.
MOVES = {
    ("IS_OWNER", SlotState.OWNER): SlotState.UNCLAIMED,
    ("MAXJOBRETIREMENTTIME", SlotState.RETIRING): SlotState.VACATING,
}
# The policies that are evaluated in each state, when nothing else happens.
ASKED = {
    SlotState.OWNER: {"START", "IS_OWNER"},
    SlotState.UNCLAIMED: {"START", "IS_OWNER"},
    SlotState.CLAIMED: {"IS_OWNER"},
    SlotState.BUSY: {"WANT_SUSPEND", "PREEMPT", "MAXJOBRETIREMENTTIME"},
    SlotState.SUSPENDED: {"PREEMPT", "CONTINUE", "MAXJOBRETIREMENTTIME"},
    SlotState.RETIRING: {"WANT_SUSPEND", "WANT_VACATE", "MAXJOBRETIREMENTTIME"},
    SlotState.VACATING: {"KILL"},
    SlotState.KILLING: set(),
    SlotState.DRAINING: {"START"},
    SlotState.DRAINED: {"START"},
}
STIMULI = {
    SlotState.OWNER: {"Home": True},
    SlotState.SUSPENDED: {"Hot": True},
    SlotState.RETIRING: {"Evict": True, "Retirement": 9999},
    SlotState.VACATING: {"Evict": True},
}


@pytest.fixture
def machine(bench):
    """Each policy is sound until a probe names it in Broken."""
    policies = [f'{name} = ifThenElse(Broken =?= "{name}", Culprit, {text})' for name, text in SOUND.items()]
    return bench("\n".join([*policies, "NUM_SLOTS = 2"]))


def bring_to(machine, state):
    machine.starts.clear()
    machine.saved.drain = None
    machine.boot()
    if state is SlotState.CLAIMED:
        machine.claim()
    elif state is SlotState.DRAINING:
        machine.run(machine.claim("slot2"))
    elif state.state_name in ("Claimed", "Preempting"):
        machine.run()
    machine.probe(**STIMULI.get(state, {}))
    if state is SlotState.KILLING:
        machine.hear(Role.CLIENT, VacateSlots(fast=True))
    elif state.state_name == "Drained":
        machine.hear(Role.CLIENT, DrainMachine())
    assert machine.slot_state("slot1") == state
    machine.logs.clear()


def fault_lines(machine):
    return machine.lines("policy_fault") + machine.lines("policy_needs_job")


def assert_one_line(machine, policy, fault):
    (line,) = fault_lines(machine)
    assert line["policy"] == policy
    assert line["fault"].startswith(fault)
    assert "Culprit" in line["fault"]


def test_every_slot_state_has_a_way_in_and_a_way_out():
    assert set(TRANSITIONS) == set(ASKED) == set(SlotState)
    assert {state for moves in TRANSITIONS.values() for state in moves.values()} == set(SlotState)
    assert all(TRANSITIONS.values())


@pytest.mark.parametrize("state", SlotState)
def test_a_faulty_policy_counts_as_false_and_is_logged_once_in_each_slot_state(machine, state):
    for policy in SOUND:
        for fault, culprit in FAULTS.items():
            bring_to(machine, state)
            machine.probe(**STIMULI.get(state, {}), Broken=policy, **culprit)
            machine.wait(10)
            assert machine.slot_state("slot1") == MOVES.get((policy, state), state), (policy, fault)
            # The other slot is asked too: it is free, or vacating if this one is draining.
            other = ASKED[SlotState.VACATING] if state is SlotState.DRAINING else ASKED[SlotState.UNCLAIMED]
            if policy in ASKED[state] | (set() if state is SlotState.DRAINED else other):
                assert_one_line(machine, policy, fault)
            else:
                assert fault_lines(machine) == [], (policy, fault)


@pytest.mark.parametrize("fault", FAULTS)
class TestWhenThePolicyIsNeeded:
    def test_start_refuses_matches_and_jobs(self, machine, fault):
        claim = machine.claim()
        machine.probe(Broken="START", **FAULTS[fault])
        machine.offer(claim)
        assert machine.results()[0].outcome is RunOutcome.REFUSED
        assert "START" in machine.answer(machine.match())
        assert_one_line(machine, "START", fault)

    def test_rank_is_zero(self, machine, fault):
        machine.probe(Broken="RANK", **FAULTS[fault])
        machine.run()
        assert machine.ads["slot1"]["CurrentRank"] == 0
        assert_one_line(machine, "RANK", fault)

    @pytest.mark.parametrize("policy", ["WANT_SUSPEND", "SUSPEND"])
    def test_no_job_is_suspended(self, machine, fault, policy):
        machine.probe(Hot=True, Broken=policy, **FAULTS[fault])
        claim = machine.claim()
        for _ in range(20):
            machine.end(machine.run(claim))
        machine.run(claim)
        assert machine.slot_state("slot1") == SlotState.BUSY
        assert_one_line(machine, policy, fault)

    @pytest.mark.parametrize(
        ("policy", "grace_s"), [("WANT_VACATE", 0), ("MACHINEMAXVACATETIME", 0), ("WANT_HOLD", 300)]
    )
    def test_an_eviction_goes_ahead(self, machine, fault, policy, grace_s):
        machine.probe(Evict=True, Broken=policy, **FAULTS[fault])
        machine.run()
        assert [(m.cause, m.grace_s) for m in machine.told(Role.STARTER, StopRun)] == [("vacate", grace_s)]
        assert_one_line(machine, policy, fault)

    @pytest.mark.parametrize("policy", VARIED)
    def test_a_vanilla_variant_gives_way_to_the_plain_policy(self, bench, fault, policy):
        machine = bench(f"""
            WANT_SUSPEND = true
            SUSPEND = Step == 1 || Step == 3
            CONTINUE = Step == 2
            PREEMPT = Step == 3 && Activity == "Suspended"
            KILL = Step == 4
            {policy}_VANILLA = Culprit
        """)
        machine.probe(Step=0, **FAULTS[fault])
        machine.run()
        for step, state in enumerate(
            [SlotState.SUSPENDED, SlotState.BUSY, SlotState.VACATING, SlotState.KILLING], 1
        ):
            machine.probe(Step=step, **FAULTS[fault])
            assert machine.slot_state() == state
        assert_one_line(machine, f"{policy}_VANILLA", fault)
