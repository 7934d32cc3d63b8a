"""Whether and when an edit can have an effect on a job."""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd, referenced_closure
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.job.outcome import is_dag_manager
from pybatchd.daemons.schedd.model import QueueEntry


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


DAG_LIMITS = _names(
    "DAGMan_MaxJobs DAGMan_MaxIdle DAGMan_MaxPreScripts DAGMan_MaxPostScripts DAGMan_MaxHoldScripts"
)
_READ_FOR_MATCH = _names(
    "Rank ConcurrencyLimits RequestCpus RequestMemory RequestDisk RequestGPUs RequireGPUs"
)
_READ_FOR_SANDBOX = _names(
    "TransferInput TransferOutput TransferOutputRemaps WhenToTransferOutput CommonInputFiles TransferPlugins"
    " OutputDestination"
)
_READ_AT_START = (
    _READ_FOR_MATCH
    | _READ_FOR_SANDBOX
    | _names(
        "JobPrio Requirements Cmd Args Arguments Env Environment Iwd In Out Err ShouldTransferFiles"
        " AccountingGroup ContainerImage DockerImage JobLeaseDuration KillSig HoldKillSig RemoveKillSig"
    )
)
_READ_UNTIL_FINISHED = _READ_AT_START | _names(
    "AllowedJobDuration AllowedExecuteDuration PeriodicHold PeriodicRelease PeriodicVacate OnExitHold"
    " OnExitRemove JobMaxRetries DeferralTime DeferralWindow"
)
# Each of these acts only through the attribute that it names here, which a submit builds from it.
_ACTS_THROUGH = {
    **dict.fromkeys(_names("AcctGroup AcctGroupUser NiceUser"), "AccountingGroup"),
    **dict.fromkeys(
        _names("GPUsMinCapability GPUsMaxCapability GPUsMinMemory GPUsMinRuntime"), "RequireGPUs"
    ),
}
# The attribute on the right wins over the old form on the left.
_NEWER_FORMS = {"args": "Arguments", "env": "Environment"}


def why_no_effect(job: QueueEntry, edited: ClassAd, names: list[str]) -> str:
    """Return a sentence about the first of these edits that can have no effect, or "" if all can."""
    for name in names:
        if cause := _cause(job, edited, name.lower(), names):
            return f"Setting {name} can have no effect on a job {cause}."
    return ""


def when_in_force(job: QueueEntry, names: list[str]) -> list[str]:
    """Return a note for each edit that a running job will notice only at its next start."""
    if not job.is_running:
        return []
    return [
        f"A job that is running keeps its old {name} until it starts again, as after `pyvacate`."
        for name in names
        if name.lower() in _READ_AT_START and not (name.lower() == "jobprio" and is_dag_manager(job.ad))
    ]


def values_run_with(job: QueueEntry, names: list[str]) -> dict[str, Attribute]:
    """Return the present values of those of these attributes that the job's run has already read."""
    read = (name for name in names if name.lower() in _READ_AT_START)
    return {name: HIDDEN if (value := job.ad.get(name)) is None else value for name in read}


def _cause(job: QueueEntry, ad: ClassAd, key: str, names: list[str]) -> str:
    if job.is_finished and key in _READ_UNTIL_FINISHED:
        return "that has completed or was removed"
    if key in ("jobafter", "jobafterany") and (job.is_running or job.is_finished):
        return "that has started"
    if key in DAG_LIMITS and not is_dag_manager(ad):
        return "that manages no DAG. To cap a cluster, set max_running"
    if not job.universe.takes_slots and key in _READ_FOR_MATCH | _READ_FOR_SANDBOX:
        return f"of the {job.universe.name.lower()} universe, which takes no slot and transfers no files"
    if key in _READ_FOR_SANDBOX and ad.string("ShouldTransferFiles", "NO").upper() == "NO":
        return "that transfers no files. Set should_transfer_files too"
    through = _ACTS_THROUGH.get(key)
    if through and through not in names and key not in referenced_closure(ad, [through]):
        return f"whose {through} does not read it. Set {through} instead"
    if (newer := _NEWER_FORMS.get(key)) and newer in ad and newer not in names:
        return f"that has {newer}. Set {newer} instead"
    if key in ("jobmaterializelimit", "jobmaterializemaxidle") and not job.cluster.ranges:
        return "of a cluster whose jobs are all materialized"
    if key in ("containerimage", "dockerimage") and not ad.boolean("WantContainer"):
        return "that was submitted without a container"
    return ""
