"""Recording a short first run from its one report, at a fraction of the cost of the general way.

`RunReports` and `RunEndings` add a run to whatever its job's ad already holds, one attribute at a time. For a
job that has never run, every total is known to be zero, so the same ad can be written in one go. Jobs that
are alike also share the checks and the text of their events. A test compares the two ways.
"""

from __future__ import annotations

from functools import lru_cache

import attrs

from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.job.notification import NotifyWhen
from pybatchd.common.job.outcome import MANAGER_ATTRIBUTES
from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunUsage
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.actions import USES_A_SPOOL, may_have_spool
from pybatchd.daemons.schedd.lifecycle.executors import Executors, LiveBundle
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.lifecycle.run_usage import (
    Details,
    cpus_used,
    execute_details,
    exit_details,
    run_details,
)
from pybatchd.daemons.schedd.model import Job, JobTable, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import COMPLETED, RUNNING
from pybatchd.daemons.schedd.model.run import Bundle, Run
from pybatchd.daemons.schedd.model.usage import Interval, charge
from pybatchd.daemons.schedd.retry.blackhole_reports import BlackholeReports
from pybatchd.daemons.schedd.scheduling.run_end import MAX_TEXT_CHARS, RunEndings
from pybatchd.daemons.schedd.scheduling.run_start import slot_attributes
from pybatchd.daemons.schedd.userlog.event_queue import UserLog, UserLogs

_NO_USAGE = RunUsage()
# A job takes this way only if each of these is missing, zero or false.
_MUST_BE_UNSET = (
    *("NumJobStarts", "NumJobCompletions", "NumJobMatches", "NumShadowStarts", "JobRunCount", "BytesSent"),
    *("BytesRecvd", "JobCurrentStartDate", "LastSuspensionTime", "CommittedTime", "CommittedSlotTime"),
    *("RemoteWallClockTime", "CumulativeSlotTime", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    *("ResidentSetSize", "JobAdInformationAttrs", "LeaveJobInQueue"),
)
# It must not have these at all.
_MUST_BE_MISSING = (
    *("RemoteHost", "ShadowBday", "StderrTail", "FoldersLeftBehind", "ExitSignal", "FailedRuns"),
    *("MemoryUsage", "CpusUsage", *MANAGER_ATTRIBUTES),
)
# These are read once for jobs that are alike, so they must be plain values, as must the requests.
_READ_ONCE = (
    "ImageSize",
    "DiskUsage",
    "JobSuccessExitCode",
    "WhenToTransferOutput",
    "QDate",
    "JobNotification",
    "ProjectName",
    "AcctGroup",
)
_OF_THE_LOG = ("UserLog", "DAGManNodesLog", "Iwd")
_EXIT_RULES = ("OnExitHold", "OnExitRemove")
_CHECKED = frozenset(
    map(
        str.lower,
        (*_MUST_BE_UNSET, *_MUST_BE_MISSING, *_READ_ONCE, *_OF_THE_LOG, *_EXIT_RULES, *USES_A_SPOOL),
    )
)


@attrs.define
class _Plan:
    """What is the same for the jobs of one bundle and cluster that agree in all checked attributes."""

    # The ad of the first of them.
    ad: ClassAd
    logs: tuple[UserLog, ...]
    image_kib: int
    success_code: int
    queued_at: int
    has_exit_rules: bool
    # The attributes of the slot, and what the termination event shows besides the run's own numbers.
    slot: dict[str, Attribute]
    shown: tuple[object, ...]
    successes: int = 0
    runs: list[Interval] = attrs.Factory(list)


@attrs.define
class FirstRuns:
    """Records the results of jobs that ran for the first time, and exited without being announced."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    _policy: JobPolicy
    _blackholes: BlackholeReports
    _endings: RunEndings

    def record(self, live: LiveBundle, results: list[RunEnded]) -> list[RunEnded]:
        """Record the results that can take this way, and return the others."""
        others = []
        plans: dict[tuple[object, ...], _Plan | None] = {}
        for ended in results:
            job = live.jobs.get(ended.run)
            is_plain_exit = ended.outcome is RunOutcome.EXITED and ended.exit_signal is None
            if job and job.run and job.run.state is RunState.ASSIGNED and is_plain_exit and ended.started_at:
                own = job.ad.stored
                names = _checked_among(tuple(own))
                key = (job.cluster, names, *map(own.get, names))
                if key not in plans:
                    plans[key] = self._plan_for(job, live.bundle)
                if (plan := plans[key]) and not (ended.folders_left_behind or job.run.ran_with):
                    self._record_one(job, job.run, ended, plan)
                    continue
            others.append(ended)
        self._context.statistics.count("JobsStarted", len(results) - len(others))
        for plan in filter(None, plans.values()):
            self._context.statistics.count("JobsCompleted", plan.successes)
            charge(self._transaction.changes.usage, plan.ad, live.bundle.resources, plan.runs)
        return others

    def _plan_for(self, job: Job, bundle: Bundle) -> _Plan | None:
        ad = job.ad
        plain = [ad.get(name) for name in (*_READ_ONCE, *(f"Request{name}" for name in bundle.resources))]
        if (
            any(map(ad.get, _MUST_BE_UNSET))
            or any(map(ad.__contains__, _MUST_BE_MISSING))
            or Expr in map(type, (*plain, *map(ad.get, _OF_THE_LOG)))
            or ad.get("JobNotification") not in (None, NotifyWhen.NEVER, NotifyWhen.BATCH)
            or may_have_spool(job)
            or job.id.cluster in self._table.children
        ):
            return None
        slot = slot_attributes(bundle)
        slot["LastRemoteHost"] = slot.pop("RemoteHost", "")
        return _Plan(
            ad,
            self._logs.logs_of(job),
            ad.integer("ImageSize"),
            ad.integer("JobSuccessExitCode"),
            ad.integer("QDate"),
            bool(ad.get("OnExitHold")) or ad.get("OnExitRemove") not in (None, True),
            slot,
            (job.id.cluster, *plain, *bundle.resources.items()),
        )

    def _record_one(self, job: Job, run: Run, ended: RunEnded, plan: _Plan) -> None:
        now, bundle, transaction = self._context.now.wall, run.bundle, self._transaction
        started_at = min(ended.started_at, now)
        values = (
            job.ad.stored | plan.slot | _attributes_of(ended, bundle, plan.image_kib, int(started_at), now)
        )
        transaction.replace_ad(job, ad := ClassAd(values, job.cluster.ad))
        transaction.set_status(job, RUNNING, started_at)
        run.input_bytes = ended.input_bytes
        plan.runs.append((started_at, min(ended.at, now)))
        self._context.statistics.observe("JobStart", started_at - bundle.sent_at)
        self._context.statistics.observe("JobWait", started_at - plan.queued_at)
        self._logs.record_alike(
            job,
            plan.logs,
            (EventType.EXECUTE, job.id.cluster, bundle.name),
            lambda: execute_details(bundle.executor, bundle.slot, bundle),
        )

        def details() -> Details:
            return run_details(ad, run, ended) | exit_details(ended.exit_code, None)

        if ended.exit_code != plan.success_code:
            self._context.log(
                "run_ended", job, outcome=ended.outcome, code=ended.exit_code, reason=ended.reason
            )
            self._endings.after_exit(job, run, ended, details())
            return
        if not plan.successes:
            self._blackholes.on_success(job, run)
        if plan.has_exit_rules and (order := self._policy.at_exit(job, has_succeeded=True)):
            self._endings.apply_exit_order(job, run, order, details())
            return
        plan.successes += 1
        self._executors.detach(job, run)
        transaction.set_status(job, COMPLETED)
        ad["CompletionDate"] = int(now)
        # The log shows CPU times in whole seconds, and CpusUsage with two decimals.
        usage, cpus = ended.usage, f"{values.get('CpusUsage', 0):.2f}"
        numbers = round(usage.user_cpu_s), round(usage.system_cpu_s), ended.input_bytes, ended.output_bytes
        key = (EventType.JOB_TERMINATED, plan.shown, numbers, cpus, usage.disk_kib, values.get("MemoryUsage"))
        self._logs.record_alike(job, plan.logs, key, details)
        transaction.move_to_history(job)


@lru_cache(maxsize=256)
def _checked_among(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name.lower() in _CHECKED or name.lower().startswith("request"))


def _attributes_of(
    ended: RunEnded, bundle: Bundle, image_kib: int, started: int, now: float
) -> dict[str, Attribute]:
    """Return what the start and the exit of a first run write into its job's ad."""
    usage, code = ended.usage, ended.exit_code or 0
    wall_s = max(int(min(ended.at, now)) - started, 0)
    slot_s = wall_s * (bundle.resources.get("Cpus") or 1)
    values: dict[str, Attribute] = {
        # `set_status` fills these three in. Having them here lets all such ads share one table of names.
        "JobStatus": 0,
        "LastJobStatus": 0,
        "EnteredCurrentStatus": 0,
        "NumJobMatches": 1,
        "NumShadowStarts": 1,
        "JobRunCount": 1,
        "NumJobStarts": 1,
        "NumJobCompletions": 1,
        "JobStartDate": started,
        "JobCurrentStartDate": started,
        "JobCurrentStartExecutingDate": started,
        "LastMatchTime": started,
        "BytesSent": float(ended.input_bytes),
        "BytesRecvd": float(ended.output_bytes),
        "RemoteUserCpu": usage.user_cpu_s,
        "RemoteSysCpu": usage.system_cpu_s,
        "CumulativeRemoteUserCpu": usage.user_cpu_s,
        "CumulativeRemoteSysCpu": usage.system_cpu_s,
        "RemoteWallClockTime": float(wall_s),
        "LastRemoteWallClockTime": float(wall_s),
        "CumulativeSlotTime": float(slot_s),
        "ExitBySignal": False,
        "ExitCode": code,
        "ExitStatus": code,
    }
    if wall_s:
        values["CommittedTime"], values["CommittedSlotTime"] = wall_s, slot_s
    if usage.peak_memory_kib or usage != _NO_USAGE:
        values["ResidentSetSize"] = resident_kib = usage.peak_memory_kib
        values["ImageSize"], values["MemoryUsage"] = max(resident_kib, image_kib), -(-resident_kib // 1024)
        values["CpusUsage"] = cpus_used(usage, ended.at - ended.started_at)
    if usage.disk_kib:
        values["DiskUsage"] = usage.disk_kib
    if ended.stderr_tail:
        values["StderrTail"] = ended.stderr_tail[-MAX_TEXT_CHARS:]
    return values
