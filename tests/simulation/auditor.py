"""The guarantees, judged at each commit, each answer to a user and each start of a process."""

import re

import attrs

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import RunOutcome, RunsEnded
from simulation.batch_auditor import BatchAuditor
from simulation.dag_auditor import DagAuditor
from simulation.parallel_auditor import ParallelAuditor, attempt_of
from simulation.violations import ViolationError

_EVENT = re.compile(r"^0(\d\d) \((\d+)\.(\d+)\.\d+\)", re.MULTILINE)
# A valid log, by event number: a submit, any evicted runs, holds and releases, and then one final event.
_OF_NODES_AND_CONTACT = ("14", "15", "22", "23", "24")
_CONTACT = re.compile("(22 (23 |24 )*)*")
_RUN = "01 (06 |10 (06 )*11 )*(10 (06 )*)?"
_LIFE = re.compile(f"00 ({_RUN}(04 |12 )|07 |12 |13 )*({_RUN}(05 |09 )|09 )")


@attrs.define(eq=False)
class Record:
    """A job as it was last committed."""

    host: object
    id: str
    owner: str
    # The cluster's ad, as it was submitted.
    ad: object
    parent: str | None
    status: JobStatus = JobStatus.IDLE
    run: str | None = None
    # The names under which executors may still have that run: its own, or those of its live nodes.
    parts: set = attrs.Factory(set)
    starts: int = 0
    # The attempts that do not count against its DAG node, because a bad machine failed them.
    excuses: int = 0
    has_completed: bool = False
    has_succeeded: bool = False
    has_left: bool = False
    # Its owner told the schedd not to wait for its processes.
    is_abandoned: bool = False
    # The run that it had when a hold or a removal was acknowledged, with no word of a silent host.
    barred_run: str | None = None
    # Each Environment that it has had, in order, and those that an edit acknowledged in that way replaced.
    versions: list = attrs.Factory(list)
    stale_versions: set = attrs.Factory(set)
    logs: list = attrs.Factory(list)
    processes: list = attrs.Factory(list)

    def __str__(self):
        return f"{self.host}#{self.id}"

    @property
    def is_finished(self):
        return self.status in (JobStatus.COMPLETED, JobStatus.REMOVED)


class Auditor:
    """Keeps its own record of every job, and raises ViolationError when a guarantee is broken."""

    def __init__(self, world, licences):
        self.jobs = {}
        self.dags = DagAuditor(world, self.jobs)
        self.parallel = ParallelAuditor(world)
        self._batches = BatchAuditor(world, self.jobs)
        # By match, the schedds whose jobs its negotiator knew of.
        self.schedds_known_at = {}
        self._world = world
        self._licences = licences
        self._clusters_by_key = {}
        self._runs = set()
        self._processes = []
        self._log_texts = {}

    def acknowledged(self, host, answer):
        for cluster in answer.clusters:
            for proc in range(cluster.jobs):
                if f"{host}#{cluster.id}.{proc}" not in self.jobs:
                    raise ViolationError("one place", f"{host} acknowledged {cluster.id}.{proc} unstored")
            if self._clusters_by_key.get((host, answer.key)) != cluster.id:
                raise ViolationError("one place", f"{host} answered {answer.key} with another's cluster")

    def acted(self, job, action, answer):
        if action in (Action.HOLD, Action.REMOVE) and _is_exact(answer):
            job.barred_run = job.run
        if action is Action.REMOVE and not (job.is_finished or _is_in_stored_removal(job)):
            raise ViolationError("one place", f"the removal of {job} was acknowledged, and not stored")

    def forced(self, host, target):
        for job in self.jobs.values():
            job.is_abandoned |= job.host is host and target in (job.id, job.id.partition(".")[0])

    def edited(self, job, version, answer):
        if _is_exact(answer) and version in job.versions:
            job.stale_versions.update(job.versions[: job.versions.index(version)])

    def successes_in(self, host, events):
        """Return, by job, the current runs that these events report as successful."""
        results = (getattr(event, "message", None) for event in events)
        runs = {
            row.run
            for each in results
            if isinstance(each, RunsEnded)
            for row in each.ended
            if row.outcome is RunOutcome.EXITED and row.exit_code == 0
        }
        return (
            {
                job: job.run
                for job in self.jobs.values()
                if job.run in runs and job.host is host and not is_parallel(job.ad)
            }
            if runs
            else {}
        )

    def check_kept(self, successes):
        """A job that has succeeded keeps its result, even if it was held meanwhile."""
        for job, run in successes.items():
            if job.run != run and not (job.is_finished or job.has_left or "SimDag" in job.ad):
                raise ViolationError("exact orders", f"{job} succeeded, and is {job.status.name}")

    def check_starts(self):
        """Check that each start of a process was counted, once the pool has settled."""
        for job in self.jobs.values():
            journaled = [each for each in job.processes if not each.starter.host.may_have_lost_journals]
            if job.starts < len(set(map(attempt_of, journaled))) and not job.is_abandoned:
                runs = ", ".join(map(str, journaled))
                raise ViolationError("every start", f"{job} counts {job.starts} starts, and had {runs}")

    def committed(self, host, changes):
        for cluster in changes.clusters:
            if self._clusters_by_key.setdefault((host, cluster.key), cluster.id) != cluster.id:
                raise ViolationError("one place", f"{host} queued the submit {cluster.key} twice")
        unmade = [each.make(proc)[0] for each in changes.ranges for proc in each.procs]
        departed = [
            *changes.departed,
            *(each.make(proc)[0] for each, procs in changes.retired for proc in procs),
        ]
        new = [job for job in (*changes.jobs, *unmade, *departed) if f"{host}#{job.id}" not in self.jobs]
        for job in new:
            parent = None if job.cluster.parent is None else f"{host}#{job.cluster.parent}.0"
            record = Record(host, str(job.id), job.ad["Owner"], job.cluster.ad, parent)
            names = filter(None, map(job.ad.get, ("UserLog", "DAGManNodesLog")))
            record.logs = [f"{job.ad['Iwd']}/{name}" for name in names]
            self.jobs[str(record)] = record
            self._world.counts["jobs"] += 1
        for job in (*changes.jobs, *unmade, *departed):
            self._note_change(self.jobs[f"{host}#{job.id}"], job, job in departed)
        for chunk in changes.new_chunks:
            self._log_texts.setdefault((host, chunk.path), []).append(chunk.text)
        self._check_places(host)
        self._batches.committed(host)
        self.dags.committed(host, [self.jobs[f"{host}#{job.id}"] for job in new if job.id.proc == 0])

    def launched(self, execution):
        if execution.start.run not in self._runs:
            raise ViolationError("one result", f"{execution} was launched before it was committed")

    def spawned(self, execution):
        job = self.jobs[execution.job]
        job.processes.append(execution)
        self.parallel.spawned(execution)
        self._check_leases(job)
        self._check_order_obeyed(job, execution)
        self._world.counts["runs"] += 1
        if self._world.is_gentle and len(set(map(attempt_of, job.processes))) > 1 and "SimDag" not in job.ad:
            raise ViolationError("runs once", f"{job} ran again, though nothing had harmed its first run")
        self._processes = [each for each in self._processes if each.has_process] + [execution]
        live = [each for each in self._processes if each.holds_lease]
        on_slots = [each for each in live if each.start.slot]
        self._check_room(execution, on_slots)
        self._check_licences(on_slots)
        self._batches.spawned(job, live)

    def check_logs(self):
        """Check the user logs against the committed events, once the pool has settled."""
        events = {}
        for (host, path), texts in self._log_texts.items():
            text = host.disk.read(path)
            if text != "".join(texts):
                counts = f"{text.count('...')} events, not the {''.join(texts).count('...')} committed"
                raise ViolationError("events once", f"{path} on {host} has {counts}")
            for number, cluster, proc in _EVENT.findall(text):
                events.setdefault((f"{host}#{int(cluster)}.{int(proc)}", path), []).append(number)
        for name, job in self.jobs.items():
            for path in job.logs:
                numbers = [each for each in events.get((name, path), []) if each not in _OF_NODES_AND_CONTACT]
                contact = [each for each in events.get((name, path), []) if each in ("22", "23", "24")]
                if not _CONTACT.fullmatch(" ".join([*contact, ""])):
                    raise ViolationError("events once", f"{job} logged {contact} about its contact")
                is_true = numbers.count("01") == job.starts and ("05" in numbers) == job.has_completed
                if not (is_true and _LIFE.fullmatch(" ".join([*numbers, ""]))):
                    raise ViolationError("events once", f"{job}, with {job.starts} starts, logged {numbers}")

    def _note_change(self, record, job, has_left):
        if record.has_left or (record.is_finished and job.status not in (record.status, JobStatus.REMOVED)):
            raise ViolationError("one place", f"{record} came back as {job.status.name}")
        if job.status is not record.status or has_left:
            self._world.tell(record.host, f"job {job.id} is {job.status.name}{', and leaves' * has_left}")
        if job.has_completed and not record.has_completed:
            record.has_completed, record.has_succeeded = True, job.ad.get("ExitCode") == 0
            if "IsNoopJob" not in job.ad:
                self._check_result(record, job.ad)
        record.is_abandoned |= has_left and record.run is not None and not job.has_completed
        record.status, record.has_left, record.starts = job.status, has_left, job.ad["NumJobStarts"]
        record.parts = {part.name for part in job.run.parts} if job.run else set()
        record.run, record.excuses = job.run and job.run.name, job.ad.integer("NumExcusedAttempts")
        if (version := job.ad.string("Environment")) not in record.versions:
            record.versions.append(version)
        self._runs.update(record.parts)
        self._check_leases(record)

    def _check_leases(self, job):
        """Once the schedd has given a run up, it may start the next at any time."""
        for each in job.processes:
            if each.holds_lease and each.start.run not in job.parts and not job.is_abandoned:
                raise ViolationError("one lease", f"{each} holds a lease, though its schedd has given it up")

    def _check_order_obeyed(self, job, execution):
        """An announced run counts as running, so it may still start while its StopRun is on its way."""
        if execution.run.is_announced:
            return
        if execution.start.run == job.barred_run:
            raise ViolationError("exact orders", f"{execution} of {job} started after its hold or removal")
        if execution.start.job.string("Environment") in job.stale_versions:
            raise ViolationError("exact orders", f"{execution} of {job} started without its last edit")

    def _check_result(self, job, ad):
        if is_parallel(ad):
            self.parallel.check_result(job, ad)
            return
        current = next((each for each in job.processes if each.start.run == job.run), None)
        report = current and current.report
        if not report or (report.usage.user_cpu_s, report.exit_code) != (ad["RemoteUserCpu"], ad["ExitCode"]):
            raise ViolationError("one result", f"{job} completed with a result that is not of run {job.run}")
        if ad.string("Environment") != current.start.job.string("Environment"):
            raise ViolationError("exact orders", f"{job} completed with an edit that {current} did not have")
        if current.start.transfer and job.host.disk.outputs.get(str(job)) is not current:
            raise ViolationError("one result", f"{job} completed without the outputs of {current}")

    def _check_places(self, host):
        select = host.store._db.execute
        queued = [row[0] for row in select("SELECT cluster || '.' || proc FROM jobs")]
        for cluster, first, stop in select("SELECT cluster, first, stop FROM spans"):
            queued += [f"{cluster}.{proc}" for proc in range(first, stop)]
        past = [row[0] for row in select("SELECT cluster || '.' || proc FROM history")]
        here = [job for job in self.jobs.values() if job.host is host]
        waiting, gone = {job.id for job in here if not job.has_left}, {job.id for job in here if job.has_left}
        if len(past) >= host.settings["schedd"].max_history_jobs:
            gone.intersection_update(past)
        for place, found, expected in (("queue", queued, waiting), ("history", past, gone)):
            if len(found) != len(expected) or expected != set(found):
                problem = f"the {place} of {host} has {sorted(found)}, not {sorted(expected)}"
                raise ViolationError("one place", problem)

    def _check_room(self, execution, live):
        host = execution.starter.host
        here = [each for each in live if each.starter.host is host]
        slots = {each.start.slot["Name"] for each in here}
        if len(slots) < len(here) or sum(each.start.job["RequestCpus"] for each in here) > host.cpus:
            raise ViolationError("no overcommit", f"{host.cpus} CPUs run {', '.join(map(str, here))}")

    def _check_licences(self, live):
        holders = [each for each in live if concurrency_limits(each.start.job)]
        # The guarantee exempts holders that a full disk kept off the negotiator's record, or forced out.
        known = [self.schedds_known_at[each.start.slot["MatchId"]] for each in holders]
        counted = [
            str(each)
            for each in holders
            if all(each.submit_host.name in names for names in known) and not self.jobs[each.job].is_abandoned
        ]
        if len(counted) > self._licences:
            raise ViolationError("no overcommit", f"{self._licences} licences are held by {counted}")


def _is_exact(answer):
    """Whether a request changed all of its jobs, and every host answered the recall."""
    return (
        answer.changed and not answer.wrong_status and not any("No answer" in note for note in answer.notes)
    )


def _is_in_stored_removal(job):
    """A large removal is acknowledged as soon as its bulk is on disk."""
    return any(
        job.id == f"{first.cluster}.{first.proc + offset}"
        for bulk in job.host.store._load_bulk_actions()
        if bulk.order.action is Action.REMOVE
        for first, count in bulk.jobs[bulk.applied :]
        for offset in range(count)
    )
