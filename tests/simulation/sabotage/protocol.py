"""Faults to plant in the protocol, which the simulation must catch."""

import functools

from pybatchd.common.protocol import rights
from pybatchd.common.protocol.messages.runs import StopRun
from pybatchd.common.protocol.roles import Right
from pybatchd.common.protocol.schema import ROUTES
from simulation import faults
from simulation.sabotage.registry import breaks


@breaks("no crash", faults.change_mind, fast_share=1)
def stop_run_is_not_allowed_between_hosts(patch):
    local = [route._replace(right=Right.LOCAL) for route in ROUTES[StopRun]]
    patch.setitem(ROUTES, StopRun, local)
    patch.setattr(rights, "allowed_messages", functools.cache(rights.allowed_messages.__wrapped__))
