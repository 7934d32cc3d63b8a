"""Faults to plant in the collector, which the simulation must catch."""

from pybatchd.daemons.collector import core as collector
from simulation import faults
from simulation.sabotage.registry import breaks


@breaks("no crash", faults.advertise_nonsense)
def a_submitter_ad_with_no_address_reaches_the_negotiator(patch):
    patch.setattr(collector, "find_flaw", lambda ad, size_bytes: None)
