"""Random DAGs, and the process of their manager."""

import attrs

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.loading import load_dag
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.job.codes import Universe
from pybatchd.common.protocol.messages.queue import NewCluster
from pybatchd.common.protocol.roles import Role
from pybatchd.common.submit.dag_managers import HAS_FINISHED
from pybatchd.daemons.dagman.core import DagManager, ReportEvents, WriteRescue
from pybatchd.daemons.dagman.steps import StepKind
from pybatchd.daemons.dagman.workflow import Workflow
from simulation.network import Process

FINAL = "last"


@attrs.define
class Node:
    name: str
    parents: list
    # The ad of the node's jobs, or of a sub-DAG's manager.
    ad: dict
    jobs: int = 1
    retries: int = 0
    scripts: list = attrs.Factory(list)


class Flow:
    """A random DAG in two forms: `nodes` for the auditor, and `dag` as the product has parsed it."""

    def __init__(self, world, describe_job, may_nest=True):
        self.number = len(world.flows)
        world.flows.append(self)
        self.nodes = {}
        for name in "abcd"[: world.chance.randint(2, 4 if may_nest else 2)]:
            parents = [other for other in self.nodes if world.happens(0.6)]
            if may_nest and world.happens(0.12):
                self.nodes[name] = Node(name, parents, Flow(world, describe_job, False).manager_ad())
                continue
            scripts = [kind for kind in ("PRE", "POST", "HOLD") if world.happens(0.2)]
            jobs, retries = world.chance.choice([1, 1, 2]), world.chance.choice([0, 0, 2])
            self.nodes[name] = Node(name, parents, describe_job(), jobs, retries, scripts)
        if world.happens(0.4):
            self.nodes[FINAL] = Node(FINAL, [], describe_job())
        self.settings = DagSettings(max_jobs=world.chance.choice([0, 0, 1]))
        self.dag, _ = load_dag("flow.dag", files=FileCache({"flow.dag": "".join(self._lines())}))

    def manager_ad(self):
        return {
            "JobUniverse": Universe.SCHEDULER.value,
            "CleansUpOnRemoval": True,
            "OnExitRemove": Expr(HAS_FINISHED),
            "SimDag": self.number,
        }

    def _lines(self):
        for name, node in self.nodes.items():
            yield f"{'FINAL' if name == FINAL else 'JOB'} {name} job.sub\n"
            yield from (f"SCRIPT {kind} {name} script.sh\n" for kind in node.scripts)
            yield from (f"PARENT {parent} CHILD {name}\n" for parent in node.parents)
            if node.retries:
                yield f"RETRY {name} {node.retries}\n"


class ManagerShell(Process):
    role = Role.DAGMAN

    def __init__(self, execution):
        super().__init__(execution.starter.host, f"dagman-{execution.start.run}")
        self._execution, job = execution, execution.start.job
        self.account = job["Owner"]
        self._flow = self.world.flows[job["SimDag"]]
        self._workflow = Workflow(self._flow.dag, self._flow.settings)
        self._exit_code = None
        self._rescue = None
        self.core = DagManager(job, self._workflow, self._describe)
        self.stay_linked("schedd")

    def step(self, events, now):
        if self._workflow.is_over:
            return []
        effects = self.core.step(events, now)
        for effect in effects:
            if isinstance(effect, WriteRescue) and self.survives():
                self._rescue = effect.text
        if self._workflow.is_over:
            self.after(0.05, self._conclude)
        return [effect for effect in effects if not isinstance(effect, WriteRescue | ReportEvents)]

    def die(self, is_silent=False):
        super().die(is_silent)
        self._execution.exit(self._exit_code, 9 if self._exit_code is None else None)

    def _conclude(self):
        self.world.auditor.dags.concluded(self._execution.job, self._rescue)
        self._exit_code = self._workflow.exit_code
        self.die()

    def _describe(self, step, cluster):
        node, job = self._flow.nodes[self._flow.dag.nodes[step.node].name], self._execution.start.job
        family = {"DAGNodeName": node.name, "Iwd": job["Iwd"]}
        if step.kind is StepKind.JOB:
            ad = ClassAd(node.ad | family | {"DAGManNodesLog": "nodes.log"})
            return NewCluster(cluster, ad, [ClassAd() for _ in range(node.jobs)])
        script = {"JobUniverse": Universe.LOCAL.value, "SimSeconds": 0.3, "SimFailureRate": 0.1}
        return NewCluster(cluster, ClassAd(script | family | {"DAGScript": step.kind.value}), [ClassAd()])
