"""Faults to plant in `max_running`, `after` and reruns, which the simulation must catch."""

from pybatchd.daemons.schedd.lifecycle import after
from pybatchd.daemons.schedd.requests import submits
from pybatchd.daemons.schedd.scheduling import throttles
from simulation import stage
from simulation.sabotage.registry import breaks


@breaks("max running", script=stage.capped_cluster_and_its_followers)
def a_cap_leaves_room_for_one_job_too_many(patch):
    room = throttles.Throttles._room
    patch.setattr(throttles.Throttles, "_room", lambda *arguments: room(*arguments) + 1)


@breaks("after", script=stage.capped_cluster_and_its_followers)
def a_wait_ends_as_soon_as_it_begins(patch):
    patch.setattr(after, "_judge", lambda *_: after._Verdict())


@breaks("one attempt", script=stage.capped_cluster_and_its_followers)
def a_job_that_has_not_ended_can_be_rerun(patch):
    patch.setattr(submits, "check_rerun", lambda *_: None)
