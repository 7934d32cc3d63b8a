"""All that may differ from HTCondor. Each key begins a row of the table in docs/coming-from-htcondor.md."""

import re
from typing import NamedTuple


class Free(NamedTuple):
    """The `part` of a `fact` may differ, in the scenarios `within`. All three are regular expressions."""

    fact: str
    part: str = ".*"
    within: str = ".*"

    def covers(self, scenario, name):
        return re.fullmatch(self.within, scenario) and re.fullmatch(rf"(\S+ )*?({self.fact})", name)


FAILURES = "start_failures|missing_input|missing_output|machine_holds"
FAILED_STARTS = "start_failures|missing_input"
HOLD_RECORD = "LastHoldReason.*|NumHolds.*|LastJobStatus"
EVICTIONS = "vacate|files_kept_on_eviction|hold_and_release_while_running|remove_while_running"
POLICY_STOPS = "periodic_(hold|remove)_while_running|allowed_job_duration"
# The jobs that run without a slot: local and scheduler jobs, and managers of DAGs.
SLOTLESS = r"(local|scheduler|manager|first|second|I)\.0"
SLOTLESS_SCENARIOS = "remove_a_local_job|hold_a_scheduler_job"
SLOTLESS_ATTRIBUTES = (
    "BytesSent|BytesRecvd|JobCurrentStartExecutingDate|MemoryUsage|ResidentSetSize|NumJobCompletions"
    "|NumShadowStarts"
)

DIFFERENCES = {
    "Error messages": [
        Free("command submit .*: (stdout|stderr)", within="refused_submits"),
        Free("command qedit .*: stderr", within="command_layouts"),
        Free("command hold .*: stderr", within="leave_in_queue"),
    ],
    "Reasons": [
        Free("(Last)?HoldReason", within=f"{FAILURES}|allowed_job_duration"),
        Free("event 012", "^(?!Job was held|Code ).*", within=f"{FAILURES}|allowed_job_duration"),
        Free(r"B\.0 final RemoveReason", within="dag_removal"),
        Free(r"B\.0 event 009", "^(DAG )?[Rr]emoved.*", within="dag_removal"),
        Free(r"A\.1 (final RemoveReason|event 009)", within="dag_node_with_one_failing_job"),
        Free("file status", "^StatusDetails = .*(failed|exited) with status.*"),
    ],
    "An input that is missing at submit": [Free("command submit .*", within="input_missing_at_submit")],
    "`on_exit_remove` is undefined": [
        Free("events", "005|012 009", within="on_exit_remove_undefined"),
        Free(
            rf"event 0(05|09|12)|final ({HOLD_RECORD}|JobStatus|RemoveReason|CompletionDate)",
            within="on_exit_remove_undefined",
        ),
    ],
    "`deferral_time` has passed": [
        Free("events", "012", within="deferral_missed"),
        Free(f"event 012|final ({HOLD_RECORD})", within="deferral_missed"),
    ],
    "`hold_kill_sig`": [Free("file signals", "TERM|USR2", within="hold_with_a_reason_and_a_signal")],
    "A failed job under `ON_SUCCESS`": [Free("file (out|err)", within="output_only_on_success")],
    "Files saved at an eviction": [Free("file (state|err)", within="files_kept_on_eviction")],
    "The job's environment": [
        Free(r"file \w+\.names", "^(HOME|PATH|PYBATCHD_(CONTAINER|ADDED)|(NUMBA|RAYON)_NUM_THREADS)$"),
        Free(r"file \w+\.names", "^(_CHIRP_.*|_CONDOR_(ANCESTOR_.*|BIN|CHIRP_CONFIG|JOB_PIDS)|.*_CACHEDIR)$"),
        Free(r"file \w+\.names", "^(.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|_CONDOR_AssignedGPUs)$"),
        Free("file shared.names", "^_CONDOR_(JOB_AD|MACHINE_AD)$"),
    ],
    "Events 021, 033 and 040": [Free("events", "021|033|040"), Free("event (021|033|040)")],
    "A job that cannot start": [
        Free("events", "001|004|007", within=FAILED_STARTS),
        Free("held LastJobStatus", within="start_failures"),
        Free("event 00[147]|NumJobStarts|JobCurrentStartExecutingDate", within=FAILED_STARTS),
        Free("Bytes(Sent|Recvd)", within=FAILED_STARTS),
        Free(r"initialdir\.0 \w+ \w+Provisioned", within=FAILED_STARTS),
    ],
    "A policy stops a running job": [
        Free("events", "004", within=POLICY_STOPS),
        Free("event 004", within=POLICY_STOPS),
        Free("NumHolds(ByReason)?", r"\d", within=POLICY_STOPS),
    ],
    "Lines within events": [
        Free("event 001", "^(CondorScratchDir|GPUs) = N"),
        Free("event 00[45]", r"^(GPUs|TimeExecute \(s\)|TimeSlotBusy \(s\)) : N"),
        Free("event 004", "^(Reason: |Error from SLOT|Transfer output files failure).*"),
        Free("event 004", "^(Partitionable Resources|Cpus|Disk|Memory).*", within="retries|on_exit_remove"),
        Free(f"({SLOTLESS}|noop.0) event 005", "^Job terminated of its own accord.*"),
        Free("event 009", "^Job terminated by .*"),
    ],
    "`ExitStatus`": [Free("ExitStatus")],
    "The exit of a job that was stopped": [
        Free("Exit(By)?Signal", within="remove_a_job_that_ignores_its_signal"),
        Free(
            "ExitCode", "^3$", within=f"{POLICY_STOPS}|hold_(and|with).*|remove_while_running|machine_holds"
        ),
        Free(r"B\.0 final ExitCode", "^3$", within="dag_removal"),
    ],
    "`LastVacateTime`": [Free("LastVacateTime", within=f"(?!({EVICTIONS})$).*")],
    "A running job's ad": [
        Free("(running|suspended) (NumJobStarts|JobCurrentStartExecutingDate|Bytes(Sent|Recvd))"),
        Free("(running|suspended) (MemoryUsage|ResidentSetSize)"),
    ],
    "Further attributes": [
        Free(rf"{SLOTLESS} \w+ ({SLOTLESS_ATTRIBUTES})"),
        Free(SLOTLESS_ATTRIBUTES, within=SLOTLESS_SCENARIOS),
        Free("(Last)?HoldReasonSubCode", "^0$"),
        Free("ExitCode", within="noop_job"),
        Free("MemoryUsage|ResidentSetSize", within="machine_holds"),
    ],
    "Arguments in the ad": [
        Free(r"new\.0 final Arguments", within="arguments"),
        Free(r"D\.0 final (Args|Arguments)", "^$", within="dag_diamond"),
    ],
    "A DAG's manager": [
        Free(f"{SLOTLESS} final (Cmd|Arguments)", within=".*dag.*"),
        Free("command q -dag -nobatch: stdout", r"(condor_dagman -p|\S+ -P -m) .*"),
        Free(r"manager\.0 events", "004", within="dag_removal"),
        Free(r"manager\.0 event 004", within="dag_removal"),
    ],
    "A DAG's files": [
        Free(r"file \w+\.dag\.finished"),
        Free("file flow.dag.rescue001", "^RETRY A 3$", within="dag_retry"),
        Free("file flow.dag.rescue001", r"^# \d of \d retries performed.*"),
        Free("file flow.dag.rescue001", "^# A later run finished the DAG.*", within="dag_failure_and_rescue"),
        Free("file flow.dag.rescue001", "^# (Nodes that failed: .*|.*<ENDLIST>)", within="dag_removal"),
    ],
    "`pysubmit_dag` with a rescue file": [Free("command submit_dag .*: stdout", "^Running rescue DAG 1")],
    "`pyq`": [
        Free("command q.*: stdout", "^Total for OWNER: .*"),
        Free("command q: stdout", " FAILED| _", within="command_layouts_with_a_dag"),
        Free("command q.*: stdout", r" \[((idle|held): )?(no machine meets false|submitted on hold .*)\]$"),
    ],
    "`pysubmit`, `pywait` and `pyprio`": [
        Free("command submit .*: stderr", r"^warning: no machine .* meets false\.\nIt stays idle until .*"),
        Free("command wait .*: stderr", r"^warning: \d of \d jobs did not exit with 0: .*\n.* says more\.$"),
        Free("command prio .*: stdout", r"^Set the priority of 1 job to 5\.$"),
    ],
}


def without_races(facts):
    """HTCondor's facts as they are when neither of its two known races strikes. The docs name both."""
    facts = dict(facts)
    for name in [name for name in facts if name.endswith(" events")]:
        job = name.removesuffix(" events")
        # It logs a release only after it has acted on it.
        facts[name] = facts[name].replace("012 001 013", "012 013 001")
        # DAGMan's clean-up can catch a node's job that has completed but is still in the queue.
        is_removed_node = f"{job} final DAGNodeName" in facts and facts[f"{job} final JobStatus"] == "3"
        if is_removed_node and "005" in facts[name]:
            facts[name] = facts[name].removesuffix(" 009")
            facts |= {f"{job} final JobStatus": "4", f"{job} final LastJobStatus": "2"}
            facts.pop(f"{job} event 009", None)
            del facts[f"{job} final RemoveReason"]
    return facts
