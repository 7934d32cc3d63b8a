"""Turns queue statements into clusters."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import MAX_EXPANDED_JOBS
from pybatchd.common.submit.cluster import Cluster
from pybatchd.common.submit.job_builder import Statement, Submission
from pybatchd.common.submit.job_series import JobSeries, differences_from

_SENT_BEFORE_A_TEMPLATE = 100
_PARALLEL = ("parallel", str(Universe.PARALLEL.value))
_LIMITS = {"JobMaterializeLimit": "max_materialize", "JobMaterializeMaxIdle": "max_idle"}


def expand(
    statements: list[Statement], submission: Submission, next_cluster_id: Callable[[], int]
) -> list[Cluster]:
    clusters: list[Cluster] = []
    for is_parallel, group in groupby((each for each in statements if each.queue.jobs), _is_parallel):
        alike = list(group)
        if clusters and submission.context.one_cluster:
            problem = "A DAG's node cannot queue a parallel job together with other jobs."
            raise UserError(problem, "Give each a node of its own.", alike[0].queue.where)
        if is_parallel:
            from pybatchd.common.submit.parallel import parallel_cluster

            clusters.append(parallel_cluster(alike, submission, next_cluster_id()))
        else:
            clusters += _plain_clusters(alike, submission, next_cluster_id)
    return clusters


def _is_parallel(statement: Statement) -> bool:
    line = statement.macros.get("universe") or statement.macros.get("jobuniverse")
    return line is not None and statement.macros.expand(line.text, line.where).strip().lower() in _PARALLEL


def _plain_clusters(
    statements: list[Statement], submission: Submission, next_cluster_id: Callable[[], int]
) -> list[Cluster]:
    clusters: list[Cluster] = []
    program = None
    for statement in statements:
        # As in HTCondor, only a changed line starts a new cluster, not a changed macro inside it.
        line = statement.macros.get("executable") or statement.macros.get("cmd")
        if not clusters or ((line and line.text) != program and not submission.context.one_cluster):
            series = JobSeries(statement, submission, cluster_id := next_cluster_id(), 0)
            clusters.append(Cluster(cluster_id, series.first, [], []))
            program = line and line.text
        else:
            series = JobSeries(statement, submission, clusters[-1].id, clusters[-1].size)
        _add_jobs(clusters[-1], statement, series)
    return clusters


def _add_jobs(cluster: Cluster, statement: Statement, series: JobSeries) -> None:
    submission = series.builder.submission
    shared = differences_from(series.first, cluster.ad) if cluster.procs else {}
    count = statement.queue.jobs
    checked = min(count, submission.template_after or count)
    limits = [keyword for name, keyword in _LIMITS.items() if name in series.first]
    changes = series.changes_in(range(checked))
    obstacle = "only pysubmit and the Python API can apply it"
    if submission.template_after and (checked < count or limits):
        from pybatchd.common.submit import job_templates

        if not (obstacle := job_templates.obstacle(statement, series, changes)):
            kept = int(not cluster.procs) if limits else min(checked, _SENT_BEFORE_A_TEMPLATE)
            cluster.procs.extend(shared | each for each in changes[:kept])
            if kept < count:
                cluster.templates.append(job_templates.template_of(statement, series, shared, changes, kept))
            submission.expanded += kept
            return
    for keyword in limits if submission.context.check_files and cluster.size + count > 1 else ():
        problem = f"{keyword} has no effect, because {obstacle}."
        notice = Notice(problem, "Use concurrency_limits to bound how many run.", statement.queue.where)
        # Without max_idle the same jobs run at the same times, but max_materialize bounds how many run.
        if keyword == "max_idle":
            submission.warn(notice)
        elif cluster.size + count > series.first.integer("JobMaterializeLimit"):
            raise UserError(*notice)
    submission.expanded += count
    if submission.template_after and submission.expanded > MAX_EXPANDED_JOBS:
        raise UserError(
            f"At most {MAX_EXPANDED_JOBS:,} jobs of one submit can be sent one by one"
            + (f", as these must be because {obstacle}." if checked < count else "."),
            "Submit them in several parts.",
            statement.queue.where,
        )
    cluster.procs.extend(shared | each for each in changes + series.changes_in(range(checked, count)))
