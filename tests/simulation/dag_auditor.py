"""The guarantees of DAGs, judged from committed jobs and not from what a manager believes."""

import re

from pybatchd.common.job.codes import JobStatus
from simulation.dags import FINAL
from simulation.violations import ViolationError


class DagAuditor:
    def __init__(self, world, jobs):
        self._world = world
        self._jobs = jobs

    def committed(self, host, first_jobs):
        """`first_jobs` has the first of each new cluster."""
        for job in first_jobs:
            if job.parent and _kind(job) != "HOLD":
                self._check_turn(job)
        if not host.store._db.execute("SELECT 1 FROM intents").fetchone():
            for job in self._jobs.values():
                if job.parent and job.host is host and not job.is_finished:
                    self._check_wanted(job)

    def concluded(self, name, rescue):
        """Check a DAG's outcome and rescue file, just before its manager exits."""
        manager = self._jobs[name]
        if manager.has_left:
            return
        nodes = [node for node in self._nodes(manager).values() if node.name != FINAL]
        done = {node.name for node in nodes if self._has_succeeded(manager, node.name)}
        listed = set(re.findall(r"^DONE (\w+)", rescue, re.MULTILINE)) - {FINAL} if rescue else None
        if listed != done and (rescue or len(done) < len(nodes)):
            raise ViolationError("DAG order", f"{manager} finished {sorted(done)}; its rescue file: {rescue}")
        for node in self._nodes(manager).values():
            is_due = node.name == FINAL or (done.issuperset(node.parents) and not manager.is_finished)
            if is_due and not self._steps(manager, node.name):
                raise ViolationError("progress", f"{manager} ends without having run node {node.name}")

    def _check_turn(self, job):
        manager, name = self._jobs[job.parent], job.ad["DAGNodeName"]
        node = self._nodes(manager)[name]
        what = f"{job}, the {_kind(job)} of node {name} of {manager},"
        if waiting := [parent for parent in node.parents if not self._has_succeeded(manager, parent)]:
            raise ViolationError("DAG order", f"{what} was submitted before {waiting} succeeded")
        if self._has_succeeded(manager, name):
            raise ViolationError("DAG order", f"{what} was submitted after the node succeeded")
        earlier = [each for each in self._steps(manager, name) if each.ad is not job.ad]
        if any(each.run or not each.is_finished for each in earlier):
            raise ViolationError("DAG order", f"{what} was submitted while an earlier step was live")
        retries = node.retries + sum(each.excuses for each in earlier)
        if len({id(each.ad) for each in earlier if _kind(each) == _kind(job)}) > retries:
            raise ViolationError("DAG order", f"{what} is one try too many")

    def _check_wanted(self, job):
        manager = self._jobs[job.parent]
        is_cleanup = job.ad["DAGNodeName"] == FINAL and not manager.has_left
        if manager.has_left or (manager.status is JobStatus.REMOVED and not is_cleanup):
            raise ViolationError("DAG removal", f"{job} is {job.status.name}, though {manager} was removed")

    def _nodes(self, manager):
        return self._world.flows[manager.ad["SimDag"]].nodes

    def _steps(self, manager, node):
        family = (job for job in self._jobs.values() if job.parent == str(manager))
        return [job for job in family if job.ad["DAGNodeName"] == node and _kind(job) != "HOLD"]

    def _has_succeeded(self, manager, node):
        deciding = "POST" if "POST" in self._nodes(manager)[node].scripts else "JOB"
        tries = {}
        for job in self._steps(manager, node):
            if _kind(job) == deciding:
                tries.setdefault(id(job.ad), []).append(job.has_succeeded)
        return any(map(all, tries.values()))


def _kind(job):
    return job.ad.get("DAGScript") or "JOB"
