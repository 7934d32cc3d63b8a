"""Faults to plant in the shadow, which the simulation must catch."""

from pybatchd.daemons.shadow.userlog.backlog import LogBacklog
from pybatchd.daemons.shadow.userlog.log_file import UserLogFile
from simulation import faults, stage
from simulation.sabotage.registry import breaks, wrap


@breaks("events once", faults.restart)
def a_new_shadow_does_not_look_for_events_in_the_log(patch):
    patch.setattr(UserLogFile, "_drop_written", lambda file, entries, size: None)


@breaks("events once", script=stage.shadow_killed_behind_on_its_log)
def the_shadow_vouches_for_events_that_it_has_yet_to_write(patch):
    wrap(patch, LogBacklog, "begin_sync", lambda original, log: max(original(log), log._accepted))
