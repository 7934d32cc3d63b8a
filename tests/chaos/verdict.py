"""Whether the jobs' own record, history, the user logs and the output files tell one story.

- An acknowledged job is in history once, and a refused submit has run whole or not at all.
- Both outputs, history and the user log show the job's last run, and the log has each event once.
- A job ran again only after a hold that came before its end, a killed starter, a full disk or an outage of
  half a lease. Two runs were alive together only if the first one's starter was paused or dead.
- NumJobStarts counts every run, except after a full disk or half a lease.
- Each DAG succeeded, and no node started before its parents had ended.
- Only a full disk held a job or made a daemon raise, and no sandbox, draft, process or cgroup is left.
"""

import itertools
import math

from chaos.workload import INPUT

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.userlog.events import EventType

# The jobs' clock has hundredths.
_TICK_S = 0.02
# On a busy machine a job records its start some time after it was spawned.
_SPAWN_S = 3
# Likewise, it exits some time after it has recorded its end.
_EXIT_S = 0.1


def accepted_run(job):
    """The one whose token is in both outputs."""
    return next((run for run in job.runs if job.outputs == [f"{run.token} {INPUT}\n"] * 2), None)


def judge_submission(submission, jobs, managers, faults, lease_s):
    """Yields each disagreement as a line."""
    has_left_traces = managers or any(job.runs or job.history for job in jobs.values())
    if not (submission.is_acknowledged or has_left_traces):
        return
    if submission.is_dag and [manager["ExitCode"] for manager in managers] != [0]:
        yield f"{submission.name}: the DAG did not succeed once: {managers}"
    if submission.is_parallel:
        yield from (f"{submission.name} of {submission.host}: {each}" for each in _judge_nodes(jobs))
        return
    for name, job in jobs.items():
        problems = [
            *_judge_result(job, submission.is_in_place),
            *_judge_start_count(job, faults, lease_s),
            *_judge_reruns(job, submission, faults, lease_s),
            *_judge_order(job, {parent: jobs[parent] for parent in submission.parents[name]}),
        ]
        yield from (f"{name} of {submission.host}: {problem}" for problem in problems)


def _judge_nodes(nodes):
    """A parallel job succeeds once, with the outputs of each node's last run. History knows it as node 0."""
    first = next(iter(nodes.values()))
    if [(ad["JobStatus"], ad["ExitCode"]) for ad in first.history] != [(JobStatus.COMPLETED, 0)]:
        yield f"it did not succeed once: {first.history}"
        return
    for name, node in nodes.items():
        if not (run := accepted_run(node)) or run.end is None or run != node.runs[-1]:
            yield f"the outputs {node.outputs} of {name} are not those of the last of {node.runs}"
        if len(node.runs) > first.history[0]["JobRunCount"]:
            yield f"{name} ran {len(node.runs)} times, more than the schedd knows: {first.history}"


def _judge_result(job, is_in_place):
    if len(job.history) != 1:
        yield f"it is in history {len(job.history)} times, after {len(job.runs)} runs"
        return
    (ad,), run = job.history, job.runs[-1] if is_in_place and job.runs else accepted_run(job)
    if ad["JobStatus"] != JobStatus.COMPLETED:
        yield f"it did not complete: {ad}"
    elif run is None or run.end is None:
        yield f"its outputs {job.outputs} are not those of one whole run of {job.runs}"
    elif not run.code == ad["ExitCode"] == job.logged_code:
        yield f"it exited with {run.code}, but history says {ad['ExitCode']} and the log {job.logged_code}"
    elif run != job.runs[-1]:
        yield f"it ran again after the accepted run: {job.runs}"
    elif ad["LastRemoteHost"].rpartition("@")[2] != run.host:
        yield f"it ran on {run.host}, but history says {ad['LastRemoteHost']}"
    if len(job.runs) > ad["JobRunCount"]:
        yield f"it ran {len(job.runs)} times, more than the schedd knows: {ad}"
    first, last = EventType.SUBMIT, EventType.JOB_TERMINATED
    is_framed = job.events[:1] + job.events[-1:] == [first, last] and not {first, last} & {*job.events[1:-1]}
    if not is_framed or job.events.count(EventType.EXECUTE) != ad["NumJobStarts"]:
        yield f"its events are {job.events}, for {ad}"


def _judge_start_count(job, faults, lease_s):
    """Every start is counted, unless its report could not be stored or came after the lease."""
    may_be_unreported = any(
        rerun.start - run.start >= lease_s / 2
        or any(fault.kind == "fill" and fault.host == run.host for fault in _during(run, rerun, faults))
        for run, rerun in itertools.pairwise(job.runs)
    )
    if job.history and job.history[0]["NumJobStarts"] < len(job.runs) and not may_be_unreported:
        yield f"not every start is counted: {job.history[0]} after {job.runs}"


def _during(run, rerun, faults):
    return [
        each for each in faults if each.start <= rerun.start + _TICK_S and each.end >= run.start - _SPAWN_S
    ]


def _judge_reruns(job, submission, faults, lease_s):
    for run, rerun in itertools.pairwise(job.runs):
        meanwhile = _during(run, rerun, faults)
        struck = {(fault.kind, fault.daemon) for fault in meanwhile if fault.host == run.host}
        lost_its_starter = bool(struck & {("kill", "starter"), ("crash", "")})
        found_a_full_disk = any(f.kind == "fill" and f.host in (run.host, submission.host) for f in meanwhile)
        # A lease counts from the last contact, which can be some time before the start.
        outlived_its_lease = rerun.start - run.start >= lease_s / 2
        # A run in place has its result as soon as it ends. One in a sandbox must still deliver its outputs.
        ended = run.end if run.end and submission.is_in_place else math.inf
        was_held = any(
            f.kind == "hold" and f.host == submission.host and f.start <= ended + _EXIT_S for f in meanwhile
        )
        if not (lost_its_starter or found_a_full_disk or outlived_its_lease or was_held):
            yield f"it ran again without a cause: {run}, then {rerun}"
        could_be_stopped = not (lost_its_starter or ("pause", "starter") in struck)
        if run.end and run.end > rerun.start + _TICK_S and could_be_stopped:
            yield f"two runs were alive together: {run} and {rerun}"


def _judge_order(job, parents):
    for name, parent in parents.items():
        run = accepted_run(parent)
        if job.runs and not (run and run.end and run.end <= job.runs[0].start):
            yield f"it started before its parent {name} had ended"
