"""Faults to plant in the starter, which the simulation must catch."""

from pybatchd.daemons.starter.core import StarterCore
from simulation import stage
from simulation.sabotage.registry import breaks


@breaks("no overcommit", script=stage.startd_killed_with_prefetched_runs)
def prefetched_runs_outlive_the_startd_that_approved_them(patch):
    def drop_connection(core, controller, now):
        controller.peer, controller.unsent = None, []

    patch.setattr(StarterCore, "_drop_connection", drop_connection)
