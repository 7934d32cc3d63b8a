"""Faults to plant in the handling of parallel jobs, which the simulation must catch."""

import math

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.nodes import NodeOrder
from pybatchd.daemons.negotiator.matching.node_placement import Placement
from pybatchd.daemons.negotiator.matching.parallel import ParallelMatcher
from pybatchd.daemons.schedd.scheduling import node_claims
from pybatchd.daemons.schedd.scheduling.parallel_runs import ParallelRuns
from simulation import stage
from simulation.sabotage.registry import breaks, wrap


@breaks("all or none", script=stage.one_node_cannot_be_reached)
def a_node_starts_as_soon_as_it_is_ready(patch):
    def on_ready(original, runs, job, run, node, ready):
        original(runs, job, run, node, ready)
        runs._executors.tell(node.bundle, NodeOrder(node.name, ClassAd()))

    wrap(patch, ParallelRuns, "on_ready", on_ready)


@breaks("no deadlock", script=stage.two_parallel_jobs_from_two_submit_hosts)
def nodes_are_matched_one_at_a_time_and_their_claims_are_kept(patch):
    patch.setattr(ParallelMatcher, "match", lambda matcher, job: Placement(matcher._state, job).proposals[:1])
    patch.setattr(ParallelMatcher, "reserved_jobs", lambda *_: [])
    patch.setattr(node_claims, "GATHER_S", math.inf)
