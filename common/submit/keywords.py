"""Every HTCondor submit keyword that we know: it works, or is refused or warned about by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute
from pybatchd.common.job.notification import checked_addresses
from pybatchd.common.submit import values
from pybatchd.common.submit.batch_values import awaited_clusters, running_cap
from pybatchd.common.submit.unsupported import FEATURES, entries
from pybatchd.common.submit.values import boolean, expression, integer, seconds, signal_name, text, unquoted


class Keyword(NamedTuple):
    """A submit keyword: its spellings, how its value is read, and whether it is supported."""

    name: str
    meaning: str = ""
    # HTCondor also takes the attribute's name as a spelling of the keyword.
    attribute: str = ""
    # Turns the value straight into the attribute. Keywords without one are read in the `rules` package.
    read: Callable[[str], Attribute] | None = None
    aliases: tuple[str, ...] = ()
    # Set if the keyword is not supported: what to do instead.
    instead: str = ""
    # A value that asks for what pybatchd does anyway, and so needs no warning.
    harmless: str = ""
    # The job's result is the same without this unsupported keyword, so it draws a warning and not an error.
    is_hint: bool = False

    @property
    def spellings(self) -> tuple[str, ...]:
        """The keyword's lower-case spellings. If a file uses several, the first in this list wins."""
        return tuple(
            dict.fromkeys(name.lower() for name in (self.name, self.attribute, *self.aliases) if name)
        )

    def prefers(self, spelling: str, other: str) -> bool:
        return self.spellings.index(spelling) < self.spellings.index(other)


def _one_of(choices: tuple[str, ...], value: str) -> str:
    return values.choice(unquoted(value), *map(str.upper, choices)).lower()


def _absolute_folder(value: str) -> str:
    if not unquoted(value).startswith("/"):
        raise UserError("This is not an absolute path.", "Write one such as /work.")
    return unquoted(value)


# The working keywords. `dev.py reference` writes the manual's list from this.
TOPICS = {
    "Program": [
        Keyword(
            "universe",
            "vanilla (the default), container, docker, parallel, local or scheduler",
            "JobUniverse",
        ),
        Keyword("executable", "The program", "Cmd"),
        Keyword("shell", "A command line for /bin/sh, in place of executable and arguments"),
        Keyword(
            "arguments",
            "Its words: plain, or in \"...\" with '...' around a word",
            "Args",
            aliases=("arguments2",),
        ),
        Keyword("environment", "Variables, as in \"A=1 B='x y'\"", "Env", aliases=("environment2",)),
        Keyword("getenv", "Copy your variables: true, or names and patterns", aliases=("get_env",)),
        Keyword("omit_environment", "Default variables to leave out", "OmitEnvironment", unquoted),
        Keyword(
            "initialdir",
            "The job's folder, where relative paths start",
            "Iwd",
            aliases=("initial_dir", "job_iwd"),
        ),
        Keyword("remote_initialdir", "The folder to start in, on the execute host", "RemoteIwd", unquoted),
        Keyword("core_size", "The largest core file, in bytes or with a unit", "CoreSize", values.byte_limit),
        Keyword("stack_size", "The stack's size limit; -1 for none", "StackSize", values.byte_limit),
    ],
    "Streams and the log": [
        Keyword("input", "The file on stdin", aliases=("stdin",)),
        Keyword("output", "The file for stdout", aliases=("stdout",)),
        Keyword("error", "The file for stderr", aliases=("stderr",)),
        Keyword("log", "The user log, which gets the job's events", "UserLog"),
        Keyword("stream_output", "Send stdout from a sandbox as it is written", "StreamOut"),
        Keyword("stream_error", "Send stderr from a sandbox as it is written", "StreamErr"),
        Keyword("job_ad_information_attrs", "Attributes to log as 028 events", "JobAdInformationAttrs", text),
        Keyword("submit_event_notes", "Text for the submit event", "SubmitEventNotes", text),
        Keyword("submit_event_user_notes", "A second line for that event", "SubmitEventUserNotes", text),
    ],
    "Slots": [
        Keyword("request_cpus", "Cores; 1 by default", "RequestCpus"),
        Keyword("request_memory", "MB, or with K, M, G or T; 128 MB by default", "RequestMemory"),
        Keyword("request_disk", "KB, or with a unit; by default the inputs and a quarter", "RequestDisk"),
        Keyword("requirements", "An expression that the slot must meet"),
        Keyword(
            "rank",
            "An expression; the slot with the highest value is preferred",
            "Rank",
            expression,
            ("preferences",),
        ),
        Keyword("image_size", "The first value of ImageSize, in KB", "ImageSize", values.kilobytes),
        Keyword("disk_usage", "The first value of DiskUsage, in KB", "DiskUsage", values.kilobytes),
    ],
    "Parallel jobs": [
        Keyword("machine_count", "How many nodes the next queue statement adds", aliases=("node_count",)),
        Keyword("parallel_start", "all (the default), or first: only node 0 runs the executable"),
        Keyword(
            "parallel_shutdown_policy",
            "WAIT_FOR_NODE0 (the default) or WAIT_FOR_ALL",
            "ParallelShutdownPolicy",
        ),
    ],
    "File transfer": [
        Keyword("should_transfer_files", "YES, NO or IF_NEEDED (the default)", "ShouldTransferFiles"),
        Keyword(
            "when_to_transfer_output",
            "ON_EXIT (the default), ON_EXIT_OR_EVICT or ON_SUCCESS",
            "WhenToTransferOutput",
        ),
        Keyword(
            "transfer_input_files", "Files, folders and URLs for the sandbox", aliases=("TransferInputFiles",)
        ),
        Keyword(
            "transfer_output_files",
            "What comes back; by default, new top-level files",
            aliases=("TransferOutputFiles",),
        ),
        Keyword("optional_output_files", "Further outputs, which may be absent"),
        Keyword(
            "transfer_output_remaps", 'Other places for outputs, as in "a = b; c = d"', "TransferOutputRemaps"
        ),
        Keyword(
            "transfer_common_input", "Inputs that the jobs on a host share, read-only", "CommonInputFiles"
        ),
        Keyword("transfer_plugins", 'Programs for URLs, as in "s3 = a.py; root = b.sh"', "TransferPlugins"),
        Keyword("output_destination", "A URL below which the outputs go", "OutputDestination"),
        Keyword("transfer_executable", "If false, the program is on the execute host", "TransferExecutable"),
        Keyword("transfer_input", "If false, input is on the execute host", "TransferIn"),
        Keyword("transfer_output", "If false, output stays on the execute host", "TransferOut"),
        Keyword("transfer_error", "If false, error stays on the execute host", "TransferErr"),
        Keyword(
            "preserve_relative_paths", "Keep the folders of listed files", "PreserveRelativePaths", boolean
        ),
        Keyword(
            "max_transfer_input_mb", "Hold a job with more input", "MaxTransferInputMB", values.transfer_limit
        ),
        Keyword(
            "max_transfer_output_mb",
            "Hold a job with more output",
            "MaxTransferOutputMB",
            values.transfer_limit,
        ),
        Keyword(
            "checkpoint_exit_code",
            "The exit code that asks for a checkpoint",
            "SuccessCheckpointExitCode",
            integer,
        ),
        Keyword("transfer_checkpoint_files", "What a checkpoint saves", "TransferCheckpoint", text),
    ],
    "GPUs": [
        Keyword("request_gpus", "How many; the other GPU keywords need it", "RequestGPUs"),
        Keyword("require_gpus", "An expression that each must meet", "RequireGPUs"),
        Keyword("gpus_minimum_capability", "The least Capability, such as 8.0", "GPUsMinCapability"),
        Keyword("gpus_maximum_capability", "The highest Capability", "GPUsMaxCapability"),
        Keyword("gpus_minimum_memory", "The least GlobalMemoryMb, with a unit", "GPUsMinMemory"),
        Keyword("gpus_minimum_runtime", "The CUDA version to support, such as 12.1", "GPUsMinRuntime"),
    ],
    "Containers": [
        Keyword(
            "container_image", "A SIF file, a folder or a name such as docker://debian", "ContainerImage"
        ),
        Keyword("docker_image", "The name of an image in a registry", "DockerImage"),
        Keyword(
            "transfer_container", "If false, the image is on the execute host", "TransferContainer", boolean
        ),
        Keyword(
            "container_target_dir",
            "Where the job's folder is mounted; by default, at its own path",
            "ContainerTargetDir",
            _absolute_folder,
        ),
        Keyword(
            "docker_network_type",
            "none, host or nat; by default nat under Docker, else host",
            "DockerNetworkType",
            partial(_one_of, ("host", "none", "nat")),
        ),
        Keyword(
            "docker_pull_policy",
            "always, or missing (the default)",
            "DockerPullPolicy",
            partial(_one_of, ("always", "missing")),
        ),
        Keyword(
            "docker_override_entrypoint",
            "Run the executable in place of the image's entry point",
            "DockerOverrideEntrypoint",
            boolean,
        ),
    ],
    "Starting": [
        Keyword("hold", "Queue the job on hold"),
        Keyword("after", "Start once these clusters or DAGs have succeeded", "JobAfter", awaited_clusters),
        Keyword("after_any", "Start once these clusters or DAGs have ended", "JobAfterAny", awaited_clusters),
        Keyword(
            "max_running", "The most jobs of the cluster that run at a time", "JobMaxRunning", running_cap
        ),
        Keyword("deferral_time", "The Unix time at which to start", "DeferralTime"),
        Keyword(
            "deferral_window",
            "The time by which that start may be late",
            "DeferralWindow",
            aliases=("cron_window", "CronWindow"),
        ),
        Keyword("cron_minute", "The minutes at which to start, as in a crontab", "CronMinute"),
        Keyword("cron_hour", "The hours", "CronHour"),
        Keyword("cron_day_of_month", "The days of the month", "CronDayOfMonth"),
        Keyword("cron_month", "The months", "CronMonth"),
        Keyword("cron_day_of_week", "The days of the week; 0 and 7 are Sunday", "CronDayOfWeek"),
        Keyword(
            "max_materialize",
            "The most jobs of the cluster that are made at a time",
            "JobMaterializeLimit",
            integer,
        ),
        Keyword(
            "max_idle",
            "Make no further job while this many are idle or held",
            "JobMaterializeMaxIdle",
            integer,
            aliases=("materialize_max_idle",),
        ),
        Keyword("noop_job", "If true, complete without running", "IsNoopJob", expression),
        Keyword(
            "noop_job_exit_code", "The exit code that a no-op job reports", "NoopJobExitCode", expression
        ),
        Keyword(
            "noop_job_exit_signal", "The signal that a no-op job reports", "NoopJobExitSignal", expression
        ),
    ],
    "Sharing": [
        Keyword("priority", "Among your jobs, the highest starts first", "JobPrio", integer, ("prio",)),
        Keyword("accounting_group", "The group whose quota the job uses", "AccountingGroup"),
        Keyword("accounting_group_user", "The user that it counts for; by default, you", "AcctGroupUser"),
        Keyword("nice_user", "Run only on slots that nobody else wants", "NiceUser"),
        Keyword("concurrency_limits", "The limits that it takes, as in solver, db:2"),
        Keyword("concurrency_limits_expr", "An expression that gives the concurrency limits"),
    ],
    "While it is queued": [
        Keyword(
            "allowed_job_duration",
            "The longest time for one run, with transfers",
            "AllowedJobDuration",
            seconds,
        ),
        Keyword(
            "allowed_execute_duration",
            "The longest time for one run, without transfers",
            "AllowedExecuteDuration",
            seconds,
        ),
        Keyword("periodic_hold", "Hold the job when this is true", "PeriodicHold", expression),
        Keyword("periodic_hold_reason", "The HoldReason of that hold", "PeriodicHoldReason", expression),
        Keyword(
            "periodic_hold_subcode", "The HoldReasonSubCode of that hold", "PeriodicHoldSubCode", expression
        ),
        Keyword("periodic_release", "Release it when this is true", "PeriodicRelease", expression),
        Keyword("periodic_remove", "Remove it when this is true", "PeriodicRemove", expression),
        Keyword("periodic_vacate", "Evict it when this is true", "PeriodicVacate", expression),
        Keyword(
            "job_lease_duration",
            "How long a run outlives its contact with the schedd",
            "JobLeaseDuration",
        ),
    ],
    "When it exits": [
        Keyword(
            "max_retries", "Further runs after a failure; 2 if only the next two are set", "JobMaxRetries"
        ),
        Keyword("retry_until", "An exit code or expression that ends the retries"),
        Keyword("success_exit_code", "The code that is a success; 0 by default", "JobSuccessExitCode"),
        Keyword("on_exit_remove", "If false, run the job again", "OnExitRemove"),
        Keyword("on_exit_hold", "If true, hold the job when it exits", "OnExitHold"),
        Keyword("on_exit_hold_reason", "The HoldReason of that hold", "OnExitHoldReason", expression),
        Keyword(
            "on_exit_hold_subcode", "The HoldReasonSubCode of that hold", "OnExitHoldSubCode", expression
        ),
        Keyword(
            "leave_in_queue", "Keep the finished job queued while this is true", "LeaveJobInQueue", expression
        ),
        Keyword("retry_request_memory", "Sizes to try in turn after outgrowing request_memory"),
        Keyword("retry_request_memory_increase", "A size to add at each retry, in place of that list"),
        Keyword("retry_request_memory_max", "The largest size that the increases may reach"),
        Keyword("retry_request_disk", "Sizes to try in turn after outgrowing request_disk"),
        Keyword("retry_request_disk_increase", "A size to add at each retry, in place of that list"),
        Keyword("retry_request_disk_max", "The largest size that the increases may reach"),
        Keyword(
            "notification",
            "Never (the default), Complete, Error, Always, Start, or Batch for one at the batch's end",
            "JobNotification",
            values.notification,
        ),
        Keyword("notify_user", "The addresses; by default, the owner", "NotifyUser", checked_addresses),
    ],
    "Stopping": [
        Keyword("kill_sig", "The soft signal; SIGTERM by default", "KillSig", signal_name),
        Keyword("remove_kill_sig", "The soft signal for a removal", "RemoveKillSig", signal_name),
        Keyword("hold_kill_sig", "The soft signal for a hold", "HoldKillSig", signal_name),
        Keyword(
            "job_max_vacate_time", "The time from the soft signal to the kill", "JobMaxVacateTime", seconds
        ),
        Keyword(
            "kill_sig_timeout",
            "Like job_max_vacate_time, but not an expression",
            "KillSigTimeout",
            values.fixed_seconds,
        ),
        Keyword(
            "want_graceful_removal",
            "If true, a hold or removal waits as long as an eviction; if false, it kills at once",
            "WantGracefulRemoval",
            expression,
        ),
        Keyword(
            "max_job_retirement_time",
            "Shortens the machine's retirement",
            "MaxJobRetirementTime",
            seconds,
        ),
    ],
    "Labels": [
        Keyword("batch_name", "The batch's name in pyq", "JobBatchName", unquoted),
        Keyword("batch_id", "Jobs with the same id are one batch", "JobBatchId", unquoted),
        Keyword("description", "Shown in place of the command", "JobDescription", text),
        Keyword("project_name", "A label for queries", "ProjectName", text),
    ],
}

# These set HTCondor's attribute, so that a query finds it, but nothing acts on it.
_RECORDED_ONLY = [
    Keyword(
        "log_xml",
        attribute="UserLogUseXML",
        read=boolean,
        instead="The log is plain text.",
        harmless="false",
        is_hint=True,
    ),
    Keyword(
        "stream_input",
        attribute="StreamIn",
        instead="A sandbox gets a copy of the file.",
        harmless="false",
        is_hint=True,
    ),
    Keyword(
        "deferral_prep_time",
        attribute="DeferralPrepTime",
        aliases=("cron_prep_time", "CronPrepTime"),
        instead="No slot is claimed ahead of time. Allow for the wait with deferral_window.",
        harmless="0",
        is_hint=True,
    ),
]

KEYWORDS = {
    keyword.name: keyword
    for keyword in (
        *chain.from_iterable(TOPICS.values()),
        *_RECORDED_ONLY,
        *(
            Keyword(name, instead=feature.instead, harmless=harmless, is_hint=feature.is_hint)
            for feature in FEATURES
            for name, harmless in entries(feature.keywords)
        ),
    )
}
BY_SPELLING = {spelling: keyword for keyword in KEYWORDS.values() for spelling in keyword.spellings}
BY_ATTRIBUTE = {keyword.attribute.lower(): keyword for keyword in KEYWORDS.values() if keyword.attribute}
