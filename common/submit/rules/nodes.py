"""The keywords of the parallel universe, as they apply to one node."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.program import universe_name

_POLICIES = ("WAIT_FOR_NODE0", "WAIT_FOR_ALL")
POLICY_SPELLINGS = ("parallel_shutdown_policy", "my.parallelshutdownpolicy")


def attributes(job: JobBuilder) -> Attributes:
    count = job.read("machine_count", _node_count)
    if universe_name(job) != "parallel":
        given = ["machine_count"] * ((count or 1) > 1) + [
            keyword for keyword in ("parallel_start", *POLICY_SPELLINGS) if job.text(keyword)
        ]
        for keyword in given:
            remedy = "Add `universe = parallel`, or use request_cpus for more cores on one machine."
            job.refuse(keyword, "This has an effect only in the parallel universe.", remedy)
        return {}
    start = job.read("parallel_start", lambda text: values.choice(values.unquoted(text), "ALL", "FIRST"))
    made: Attributes = {"MaxHosts": count or 1, "ParallelStart": (start or "all").lower()}
    for keyword in POLICY_SPELLINGS:
        if policy := job.read(keyword, lambda text: values.choice(values.unquoted(text), *_POLICIES)):
            made["ParallelShutdownPolicy"] = policy
    if job.text("container_image") or job.text("docker_image"):
        if start == "FIRST":
            remedy = "Install MPI on the hosts and remove the image, or let every node start the executable."
            raise job.error("parallel_start", "This does not work with a container image.", remedy)
        # Behind Docker's own network the nodes could not reach MASTER_ADDR.
        made["DockerNetworkType"] = "host"
    return made


def _node_count(text: str) -> int:
    if (count := values.integer(text)) < 1:
        raise UserError("A job needs at least one node.", "Write a whole number from 1 up.")
    return count
