"""Makes one parallel job of consecutive queue statements. Each node is expanded and checked like a job."""

from __future__ import annotations

from pybatchd.common.base import paths
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.job.files import split_file_list
from pybatchd.common.job.nodes import MAX_NODES, NODE_ATTRIBUTES, format_differences, starts_on_first_only
from pybatchd.common.submit.cluster import Cluster
from pybatchd.common.submit.job_builder import PREDEFINED, Statement, Submission
from pybatchd.common.submit.job_series import JobSeries, differences_from
from pybatchd.common.submit.keywords import BY_ATTRIBUTE

# The attributes whose names start with these are read from the job as a whole.
_OF_THE_WHOLE_JOB = (
    *("periodic", "onexit", "allowed", "deferral", "cron", "parallel", "userlog", "acct", "accountinggroup"),
    *("jobprio", "jobstatus", "jobmaxretries", "jobsuccessexitcode", "leavejobinqueue", "niceuser"),
    *("isnoopjob", "retryrequest"),
)


def parallel_cluster(statements: list[Statement], submission: Submission, cluster_id: int) -> Cluster:
    nodes: list[ClassAd] = []
    places: list[Location] = []
    origin = 0
    for statement in statements:
        for index in range(statement.queue.jobs):
            first = _expand(statement, submission, cluster_id, origin, index, len(nodes))
            total = len(nodes) + first.integer("MaxHosts")
            if total > MAX_NODES:
                problem = f"This makes {total:,} nodes, and a parallel job may have {MAX_NODES:,}."
                raise UserError(problem, "Use fewer nodes, with more request_cpus.", statement.queue.where)
            nodes.append(first)
            nodes += [
                _expand(statement, submission, cluster_id, origin, index, n) for n in range(len(nodes), total)
            ]
            places += [statement.queue.where] * (total - len(places))
        origin += statement.queue.jobs
    for node, where in zip(nodes, places, strict=True):
        node["MinHosts"] = node["MaxHosts"] = len(nodes)
        _check_agrees(node, nodes[0], where)
    _keep_streams_apart(nodes, submission, places)
    _require_outputs_once(nodes)
    job = nodes[0].copy()
    job[NODE_ATTRIBUTES] = format_differences(differences_from(node, nodes[0]) for node in nodes)
    return Cluster(cluster_id, job, [{}], [])


def _expand(
    statement: Statement, submission: Submission, cluster_id: int, origin: int, index: int, node: int
) -> ClassAd:
    """Return a node's ad. As in HTCondor, `$(Process)` counts the queued items and `$(Node)` the nodes."""
    macros = statement.macros.copy()
    if not macros.get("node"):
        macros.define_literal("Node", str(node), PREDEFINED)
    series = JobSeries(Statement(statement.queue, macros), submission, cluster_id, origin)
    return ClassAd(ClassAd(series.changes_at(index), series.first).flat())


def _check_agrees(node: ClassAd, first: ClassAd, where: Location) -> None:
    for name in differences_from(node, first):
        is_escalated = f"Retry{name}" in first or f"Max{name}" in first
        if name.lower().startswith(_OF_THE_WHOLE_JOB) or is_escalated:
            keyword = BY_ATTRIBUTE[name.lower()].name if name.lower() in BY_ATTRIBUTE else name
            raise UserError(
                f"{keyword} differs between the nodes, but here it applies to the parallel job as a whole.",
                "Set it once, above the first queue statement, and without $(Node).",
                where,
            )


def _keep_streams_apart(nodes: list[ClassAd], submission: Submission, places: list[Location]) -> None:
    """Give a node's standard output and error their own files, if an earlier node would write the same."""
    users: dict[str, int] = {}
    for number, node in enumerate(nodes):
        if number and starts_on_first_only(node):
            # The output of the node's ranks travels to mpirun.
            for stream in ("In", "Out", "Err"):
                node.update({stream: paths.NULL_FILE, f"Transfer{stream}": False, f"Stream{stream}": HIDDEN})
        for stream, keyword in (("Out", "output"), ("Err", "error")):
            name = node.string(stream)
            if paths.is_null_file(name) or name.startswith("/dev/"):
                continue
            if users.setdefault(paths.resolve(node.string("Iwd"), name), number) != number:
                node[stream] = f"{name}.{number}"
                problem = f"Several nodes have the {keyword} {name}, so node {number} writes {name}.{number}."
                remedy = f"Put $(Node) in the name of {keyword} to choose the names yourself."
                submission.warn(Notice(problem, remedy, places[number]))


def _require_outputs_once(nodes: list[ClassAd]) -> None:
    """Require a listed output only of the first node that lists it, since one rank often writes for all."""
    listed: set[tuple[str, str]] = set()
    for node in nodes:
        folder, names = node.string("Iwd"), split_file_list(node.string("TransferOutput"))
        if repeated := [name for name in names if (folder, name) in listed]:
            optional = split_file_list(node.string("OptionalOutput"))
            node["OptionalOutput"] = ",".join(dict.fromkeys(optional + repeated))
        listed.update((folder, name) for name in names)
