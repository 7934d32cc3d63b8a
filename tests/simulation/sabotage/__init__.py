"""Faults to plant in the product, one at a time, to see that the simulation catches each."""

from simulation.sabotage import (
    batches,
    collector,
    dagman,
    master,
    parallel,
    protocol,
    schedd,
    shadow,
    startd,
    starter,
)
from simulation.sabotage.registry import SABOTAGES

__all__ = [
    "SABOTAGES",
    "batches",
    "collector",
    "dagman",
    "master",
    "parallel",
    "protocol",
    "schedd",
    "shadow",
    "startd",
    "starter",
]
