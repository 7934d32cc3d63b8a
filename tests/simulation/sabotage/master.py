"""Faults to plant in the master, which the simulation must catch."""

from pybatchd.daemons.master.core import Supervisor
from pybatchd.daemons.master.events import Dormant
from simulation import stage
from simulation.sabotage.registry import breaks, wrap


@breaks("no leak", script=stage.power_loss_under_a_last_job)
def a_new_master_overlooks_the_folders_of_starters_that_are_gone(patch):
    def take(original, master, event):
        return [] if isinstance(event, Dormant) else original(master, event)

    wrap(patch, Supervisor, "_take", take)
