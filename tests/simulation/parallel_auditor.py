"""The guarantees of parallel jobs: "all or none", "no deadlock", and one result for all nodes."""

from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.protocol.messages.runs import RunOutcome
from simulation.violations import ViolationError

# This outlasts every fault and the schedd's wait for claims, but not MAX_CLAIM_IDLE_TIME.
_LONGEST_UNUSED_CLAIM_S = 90.0


def attempt_of(execution):
    """Return a name that the nodes of one run share."""
    return execution.start.run.partition("/")[0]


class ParallelAuditor:
    def __init__(self, world):
        self._world = world
        # The nodes that have had their slot and their inputs, by attempt.
        self._ready = {}
        self._unused_since = {}

    def ready(self, execution):
        self._ready.setdefault(attempt_of(execution), []).append(execution)

    def spawned(self, execution):
        if is_parallel(execution.start.job):
            self._world.counts["nodes"] += 1
            ready = sorted(each.start.job["Node"] for each in self._ready.get(attempt_of(execution), ()))
            if ready != list(range(execution.start.job["MaxHosts"])):
                raise ViolationError("all or none", f"{execution} started with only the nodes {ready} ready")

    def check_result(self, job, ad):
        nodes = self._ready.get(job.run.partition("/")[0], [])
        if [each.report.outcome for each in nodes] != [RunOutcome.EXITED] * ad["MaxHosts"]:
            # A hold that comes after the job's end may stop the nodes that linger.
            if job.status.name in ("RUNNING", "SUSPENDED"):
                raise ViolationError("all or none", f"{job} completed, though not all of its nodes did")
            return
        if sum(each.report.usage.user_cpu_s for each in nodes) != ad["RemoteUserCpu"]:
            raise ViolationError("one result", f"{job} completed with a result that is not of run {job.run}")
        for each in nodes:
            if each.start.transfer and job.host.disk.outputs.get(each.node) is not each:
                raise ViolationError("one result", f"{job} completed without the outputs of {each}")

    def check_unused_claims(self):
        """No job may sit on a part of its slots. Call this from time to time, once the storm is over."""
        startds = filter(None, (host.processes.get("startd") for host in self._world.execute_hosts))
        unused = [claim for each in startds for claim in each.core._claims.by_id.values() if not claim.jobs]
        now = self._world.time
        self._unused_since = {claim: self._unused_since.get(claim, now) for claim in unused}
        stuck = [each for each, since in self._unused_since.items() if now - since > _LONGEST_UNUSED_CLAIM_S]
        if stuck:
            held = ", ".join(f"{claim.schedd} holds {claim.slot.name}" for claim in stuck)
            raise ViolationError("no deadlock", f"{held}, and nothing runs there")
