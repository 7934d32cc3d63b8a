"""Faults to plant in the starter, which the simulation must catch."""

from pybatchd.daemons.starter.core import StarterCore
from pybatchd.daemons.starter.journal import Journal
from simulation import stage
from simulation.sabotage.registry import breaks, wrap


@breaks("no overcommit", script=stage.burst)
def a_bundle_does_not_wait_behind_the_one_before_it(patch):
    def add_bundle(original, core, controller, start, now):
        original(core, controller, start.replace(after=""), now)

    wrap(patch, StarterCore, "_add_bundle", add_bundle)


@breaks("every start", script=stage.starter_killed_during_a_bundle)
def a_start_is_not_written_into_the_journal(patch):
    patch.setattr(Journal, "note_start", lambda *_: None)


@breaks("every start", script=stage.starter_killed_during_a_bundle)
def a_new_starter_does_not_read_the_journal(patch):
    patch.setattr(Journal, "recover", lambda _: [])
