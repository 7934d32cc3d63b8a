"""The guarantees of `max_running`, `after` and reruns."""

from simulation.violations import ViolationError


def cluster_of(job):
    return int(job.id.partition(".")[0])


def row_of(job):
    """Return the id of the job that this one runs again, or else its own."""
    return f"{job.ad['RerunOfCluster']}.{job.ad['RerunOfProc']}" if "RerunOfCluster" in job.ad else job.id


class BatchAuditor:
    def __init__(self, world, jobs):
        self._world = world
        self._jobs = jobs
        # The clusters, each with its host, whose rows were at some commit all ended, or all successful.
        self._met = {"JobAfterAny": set(), "JobAfter": set()}

    def committed(self, host):
        latest = {}
        for job in self._jobs.values():
            if job.host is host:
                if (earlier := latest.get(row := row_of(job))) and not earlier.is_finished:
                    raise ViolationError("one attempt", f"{job} reruns {earlier}, which has not ended")
                latest[row] = job
        clusters = {}
        for row, job in latest.items():
            clusters.setdefault(row.partition(".")[0], []).append(job)
        for cluster, jobs in clusters.items():
            if all(job.is_finished for job in jobs):
                self._met["JobAfterAny"].add((host, cluster))
            if all(job.has_succeeded for job in jobs):
                self._met["JobAfter"].add((host, cluster))

    def spawned(self, job, live):
        """`live` are the executions that hold a lease, this job's included."""
        self._world.counts["reruns"] += "RerunOfCluster" in job.ad
        for name, met in self._met.items():
            if awaited := job.ad.get(name):
                self._world.counts["waited"] += 1
                if (job.host, awaited) not in met:
                    raise ViolationError("after", f"{job} started before its {name} of {awaited} was met")
        if cap := job.ad.get("JobMaxRunning"):
            self._world.counts["capped"] += 1
            others = {self._jobs[each.job] for each in live}
            running = [
                str(each)
                for each in others
                if each.host is job.host and cluster_of(each) == cluster_of(job) and not each.is_abandoned
            ]
            if len(running) > cap:
                raise ViolationError("max running", f"{sorted(running)} run under a cap of {cap}")
