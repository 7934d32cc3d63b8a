"""A DAG manager's core beside a schedd that is played in memory."""

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.dag import load_dag
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.frames import unpack
from pybatchd.common.protocol.messages import queue
from pybatchd.common.protocol.messages.dag_nodes import DagNode, DagNodesStored, StoreDagNodes
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.dagman.core import DagManager, WriteRescue
from pybatchd.daemons.dagman.steps import Step, StepKind, is_gone
from pybatchd.daemons.dagman.workflow import Workflow
from pybatchd.daemons.runtime.events import Connected, Disconnected, Now, Peer, Received, Send

# Validation reads every node, which would make the tests of large DAGs quadratic.
_MAX_NODES_VALIDATED = 100


class Story:
    """A node whose submit file is named `3` has three jobs, and one named `broken` cannot be submitted."""

    def __init__(self, text, **settings):
        self.dag, _ = load_dag("flow.dag", files=FileCache({"flow.dag": text}))
        self.settings = DagSettings(**settings)
        self.now = 0.0
        # The latest fact about each job, and every fact that there ever was.
        self.jobs = {}
        self.facts = []
        self.submits = {}
        self.rescues = []
        self.stored = {}
        self.is_removed = False
        self.refusal = None
        self._next_id = 2
        self.restart()

    def restart(self):
        self.workflow = Workflow(self.dag, self.settings)
        self.core = DagManager(ClassAd({"ClusterId": 1}), self.workflow, self._describe)
        self._connect([])

    def reconnect(self):
        self._connect([Disconnected(self._peer)])

    def step(self, seconds=0.0, *, is_heard=True):
        """Run one step of the manager. Unless `is_heard`, what it sends is lost."""
        self.now += seconds
        events, self.inbox = self.inbox, []
        for effect in self.core.step(events, Now(self.now, self.now)):
            if isinstance(effect, WriteRescue):
                self.rescues.append(effect.text)
            elif isinstance(effect, Send) and is_heard:
                self._serve(effect.message)
        if len(self.dag.nodes) <= _MAX_NODES_VALIDATED:
            self.core.validate()

    def settle(self, seconds=0.0):
        self.step(seconds)
        while (self.inbox or self.core.wake_at <= self.now) and not self.workflow.is_over:
            self.step()
        return self.live()

    def name(self, job):
        """Return a name such as `A` for a job, and `A:PRE` for a script."""
        step = Step.of(job.key)
        return self.dag.nodes[step.node].name + ("" if step.kind is StepKind.JOB else f":{step.kind}")

    def live_jobs(self):
        return [job for job in self.jobs.values() if not is_gone(job)]

    def live(self):
        return [self.name(job) for job in self.live_jobs()]

    def find(self, name):
        return next(job for job in self.live_jobs() if self.name(job) == name)

    def end(self, name, code=0):
        self.change(self.find(name), JobStatus.COMPLETED, exit_code=code)
        return self.settle()

    def change(self, job, status, **changes):
        self._tell(job.replace(status=status, version=job.version + 1, **changes))

    def remove_dag(self):
        self.is_removed = True
        self.send(queue.ChildJobs([], True, True))
        for job in self.live_jobs():
            self.change(job, JobStatus.REMOVED)

    def send(self, message):
        self.inbox.append(Received(self._peer, message))

    def _connect(self, first):
        self._peer = Peer(Role.SCHEDD, "schedd", "")
        self._is_watched = False
        self.inbox = [*first, Connected(self._peer)]

    def _describe(self, step, cluster):
        file = self.dag.nodes[step.node].file if step.kind is StepKind.JOB else ""
        if file == "broken":
            raise UserError("It does not parse.")
        return queue.NewCluster(cluster, ClassAd(), [ClassAd()] * (int(file) if file.isdigit() else 1))

    def _tell(self, job):
        self.jobs[job.cluster, job.proc] = job
        self.facts.append(job)
        if self._is_watched:
            self.send(queue.ChildJobs([job], self.is_removed, True))

    def _serve(self, request):
        match request:
            case queue.WatchChildren():
                self._is_watched = True
                self.send(queue.ChildJobs(list(self.jobs.values()), self.is_removed, True))
            case queue.ReserveClusters(count):
                self.send(queue.ClustersReserved(self._next_id, count))
                self._next_id += count
            case StoreDagNodes(_, nodes):
                records = [to_record(DagNode, unpack(node)) for node in nodes]
                self.stored.update((node.name, node) for node in records)
                self.send(DagNodesStored())
            case queue.Submit():
                self._submit(request)
            case queue.ActOnJobs(_, selection, reason):
                for job in self.live_jobs():
                    if str(job.cluster) in selection.ids:
                        last_hold = job.reason if job.status is JobStatus.HELD else ""
                        self.change(job, JobStatus.REMOVED, reason=reason, last_hold=last_hold)

    def _submit(self, request):
        assert request.key not in self.submits, "it had been told of this submit"
        (new,) = request.clusters
        is_noop = "IsNoopJob" in new.ad
        if self.is_removed and not request.is_cleanup:
            self.send(queue.SubmitRefused(request.key, "the managing job was removed"))
        elif self.refusal and (self.refusal.is_temporary or not is_noop):
            self.send(self.refusal.replace(key=request.key))
        else:
            self.submits[request.key] = request
            status = JobStatus.COMPLETED if is_noop else JobStatus.IDLE
            code, reason = new.ad.get("NoopJobExitCode"), new.ad.string("RemoveReason")
            for proc in range(size := len(new.procs)):
                self._tell(
                    queue.ChildJob(request.key, new.id, proc, size, status, 0, False, code, None, reason)
                )
