"""Assigning the GPUs that the configuration declares."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Expr
from pybatchd.common.protocol.messages.runs import RunOutcome

UNLIKE = """
    MACHINE_RESOURCE_GPUs = CUDA0, GPU-beef, CUDA2
    GPU_PROPERTIES = [Capability = 6.1; GlobalMemoryMb = 8000]
    GPU_PROPERTIES_GPU_beef = [capability = 9.0]
"""
NEW_CARD = {
    "RequestGPUs": 1,
    "Least": 8,
    "RequireGPUs": Expr("Capability >= Least && GlobalMemoryMb > 4000"),
    "Requirements": Expr("countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"),
}


def lent(machine, **job):
    return machine.starts[machine.run(**job)].slot["AssignedGPUs"]


def test_a_job_gets_the_gpu_that_suits_it_and_the_next_such_job_waits(bench):
    machine = bench(UNLIKE)
    assert lent(machine, **NEW_CARD) == "GPU-beef"
    assert "Requirements are not met" in machine.answer(machine.match(**NEW_CARD))
    assert lent(machine, RequestGPUs=2) == "CUDA0,CUDA2"


def test_a_new_startd_does_not_assign_a_gpu_that_a_job_still_has(bench):
    machine = bench(UNLIKE)
    assert [lent(machine, RequestGPUs=1), lent(machine, **NEW_CARD)] == ["CUDA0", "GPU-beef"]
    machine.boot()
    assert machine.answer(machine.match(**NEW_CARD))
    assert lent(machine, RequestGPUs=1) == "CUDA2"
    assert "less than" in machine.answer(machine.match(RequestGPUs=1))


def test_a_gpu_in_use_does_not_move_to_another_slot_or_name(bench):
    machine = bench("MACHINE_RESOURCE_gpus = 1")
    assert lent(machine, RequestGPUs=1) == "CUDA0"
    machine.reconfigure("MACHINE_RESOURCE_GPUs = GPU-beef")
    assert "waiting to change its slots" in machine.answer(machine.match(RequestGPUs=1))


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("MACHINE_RESOURCE_GPUs = 1\nGPU_PROPERTIES = 8.0", "is not an ad"),
        ("MACHINE_RESOURCE_GPUs = 1000000000", "more than the limit"),
    ],
)
def test_a_mistaken_gpu_declaration_is_refused(bench, config, problem):
    with pytest.raises(UserError, match=problem):
        bench(config)


def test_a_preempting_job_counts_on_the_free_gpus_and_on_those_of_all_its_victims(bench):
    machine = bench(UNLIKE + "    RANK = TARGET.Least =?= 0")
    victims = [machine.run(RequestGPUs=1), machine.run(RequestGPUs=1)]
    match = machine.match(preempts=["slot1_1", "slot1_2"], **NEW_CARD | {"RequestGPUs": 3, "Least": 0})
    for run in victims:
        machine.end(run, RunOutcome.STOPPED)
    assert machine.answer(match) == ""
