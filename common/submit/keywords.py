"""Every HTCondor submit keyword that we know: it works, or its use draws a warning."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pybatchd.common.classad import Attribute
from pybatchd.common.errors import UserError
from pybatchd.common.job.notification import checked_addresses
from pybatchd.common.submit import values
from pybatchd.common.submit.values import boolean, expression, integer, signal_name, text, unquoted


class Keyword(NamedTuple):
    name: str
    # HTCondor also takes the attribute's name as a spelling of the keyword.
    attribute: str = ""
    # Turns the value straight into the attribute. Keywords without one are read in the `rules` package.
    read: Callable[[str], Attribute] | None = None
    aliases: tuple[str, ...] = ()
    # Set if the keyword is not supported: what to do instead.
    instead: str = ""
    # A value that asks for nothing, and so needs no warning.
    harmless: str = ""

    @property
    def spellings(self) -> tuple[str, ...]:
        """In lower case. If a file uses several, the first wins."""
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


_WORKING = [
    Keyword("universe", "JobUniverse"),
    Keyword("executable", "Cmd"),
    Keyword("shell"),
    Keyword("arguments", "Args", aliases=("arguments2",)),
    Keyword("environment", "Env", aliases=("environment2",)),
    Keyword("getenv", aliases=("get_env",)),
    Keyword("omit_environment", "OmitEnvironment", unquoted),
    Keyword("docker_image", "DockerImage"),
    Keyword("container_image", "ContainerImage"),
    Keyword("transfer_container", "TransferContainer", boolean),
    Keyword("container_target_dir", "ContainerTargetDir", _absolute_folder),
    Keyword("docker_network_type", "DockerNetworkType", partial(_one_of, ("host", "none", "nat"))),
    Keyword("docker_pull_policy", "DockerPullPolicy", partial(_one_of, ("always", "missing"))),
    Keyword("docker_override_entrypoint", "DockerOverrideEntrypoint", boolean),
    Keyword("initialdir", "Iwd", aliases=("initial_dir", "job_iwd")),
    Keyword("input", aliases=("stdin",)),
    Keyword("output", aliases=("stdout",)),
    Keyword("error", aliases=("stderr",)),
    Keyword("log", "UserLog"),
    Keyword("stream_output", "StreamOut"),
    Keyword("stream_error", "StreamErr"),
    Keyword("transfer_input", "TransferIn"),
    Keyword("transfer_output", "TransferOut"),
    Keyword("transfer_error", "TransferErr"),
    Keyword("transfer_executable", "TransferExecutable"),
    Keyword("should_transfer_files", "ShouldTransferFiles"),
    Keyword("when_to_transfer_output", "WhenToTransferOutput"),
    Keyword("transfer_input_files", aliases=("TransferInputFiles",)),
    Keyword("transfer_output_files", aliases=("TransferOutputFiles",)),
    Keyword("optional_output_files"),
    Keyword("transfer_output_remaps", "TransferOutputRemaps"),
    Keyword("transfer_checkpoint_files", "TransferCheckpoint", text),
    Keyword("preserve_relative_paths", "PreserveRelativePaths", boolean),
    Keyword("max_transfer_input_mb", "MaxTransferInputMB", expression),
    Keyword("max_transfer_output_mb", "MaxTransferOutputMB", expression),
    Keyword("checkpoint_exit_code", "SuccessCheckpointExitCode", integer),
    Keyword("requirements"),
    Keyword("rank", "Rank", expression, ("preferences",)),
    Keyword("request_cpus", "RequestCpus"),
    Keyword("request_memory", "RequestMemory"),
    Keyword("request_disk", "RequestDisk"),
    Keyword("request_gpus", "RequestGPUs"),
    Keyword("require_gpus", "RequireGPUs"),
    Keyword("gpus_minimum_capability", "GPUsMinCapability"),
    Keyword("gpus_maximum_capability", "GPUsMaxCapability"),
    Keyword("gpus_minimum_memory", "GPUsMinMemory"),
    Keyword("gpus_minimum_runtime", "GPUsMinRuntime"),
    Keyword("retry_request_memory"),
    Keyword("retry_request_memory_increase"),
    Keyword("retry_request_memory_max"),
    Keyword("retry_request_disk"),
    Keyword("retry_request_disk_increase"),
    Keyword("retry_request_disk_max"),
    Keyword("max_materialize", "JobMaterializeLimit", integer),
    Keyword("max_idle", "JobMaterializeMaxIdle", integer, aliases=("materialize_max_idle",)),
    Keyword("image_size", "ImageSize", values.kilobytes),
    Keyword("disk_usage", "DiskUsage", values.kilobytes),
    Keyword("priority", "JobPrio", integer, ("prio",)),
    Keyword("hold"),
    Keyword("noop_job", "IsNoopJob", expression),
    Keyword("noop_job_exit_code", "NoopJobExitCode", expression),
    Keyword("noop_job_exit_signal", "NoopJobExitSignal", expression),
    Keyword("periodic_hold", "PeriodicHold", expression),
    Keyword("periodic_hold_reason", "PeriodicHoldReason", expression),
    Keyword("periodic_hold_subcode", "PeriodicHoldSubCode", expression),
    Keyword("periodic_release", "PeriodicRelease", expression),
    Keyword("periodic_remove", "PeriodicRemove", expression),
    Keyword("periodic_vacate", "PeriodicVacate", expression),
    Keyword("on_exit_hold", "OnExitHold"),
    Keyword("on_exit_hold_reason", "OnExitHoldReason", expression),
    Keyword("on_exit_hold_subcode", "OnExitHoldSubCode", expression),
    Keyword("on_exit_remove", "OnExitRemove"),
    Keyword("max_retries", "JobMaxRetries"),
    Keyword("retry_until"),
    Keyword("success_exit_code", "JobSuccessExitCode"),
    Keyword("leave_in_queue", "LeaveJobInQueue", expression),
    Keyword("allowed_job_duration", "AllowedJobDuration", expression),
    Keyword("allowed_execute_duration", "AllowedExecuteDuration", expression),
    Keyword("kill_sig", "KillSig", signal_name),
    Keyword("remove_kill_sig", "RemoveKillSig", signal_name),
    Keyword("hold_kill_sig", "HoldKillSig", signal_name),
    Keyword("kill_sig_timeout", "KillSigTimeout", integer),
    Keyword("job_max_vacate_time", "JobMaxVacateTime", expression),
    Keyword("max_job_retirement_time", "MaxJobRetirementTime", expression),
    Keyword("want_graceful_removal", "WantGracefulRemoval", expression),
    Keyword("job_lease_duration", "JobLeaseDuration"),
    Keyword("deferral_time", "DeferralTime"),
    Keyword("deferral_window", "DeferralWindow", aliases=("cron_window", "CronWindow")),
    Keyword("cron_minute", "CronMinute"),
    Keyword("cron_hour", "CronHour"),
    Keyword("cron_day_of_month", "CronDayOfMonth"),
    Keyword("cron_month", "CronMonth"),
    Keyword("cron_day_of_week", "CronDayOfWeek"),
    Keyword("accounting_group", "AccountingGroup"),
    Keyword("accounting_group_user", "AcctGroupUser"),
    Keyword("nice_user", "NiceUser"),
    Keyword("concurrency_limits"),
    Keyword("concurrency_limits_expr"),
    Keyword("notification", "JobNotification", values.notification),
    Keyword("notify_user", "NotifyUser", checked_addresses),
    Keyword("batch_name", "JobBatchName", unquoted),
    Keyword("batch_id", "JobBatchId", unquoted),
    Keyword("description", "JobDescription", text),
    Keyword("project_name", "ProjectName", text),
    Keyword("job_ad_information_attrs", "JobAdInformationAttrs", text),
    Keyword("submit_event_notes", "SubmitEventNotes", text),
]

# These set HTCondor's attribute, so that a query finds it, but nothing acts on it.
_RECORDED_ONLY = [
    Keyword("log_xml", "UserLogUseXML", boolean, instead="The log is plain text.", harmless="false"),
    Keyword("stream_input", "StreamIn", instead="A sandbox gets a copy of the file.", harmless="false"),
    Keyword(
        "deferral_prep_time",
        "DeferralPrepTime",
        aliases=("cron_prep_time", "CronPrepTime"),
        instead="No slot is claimed ahead of time. Allow for the wait with deferral_window.",
        harmless="0",
    ),
]

_IGNORED = {
    "The host's SINGULARITY_, PODMAN_ or DOCKER_EXTRA_ARGUMENTS can add mounts and ports.": """
        container_is_common container_service_names mount_under_scratch""",
    "Log in to the registry on the execute host, as the job's account.": "docker_send_credentials",
    "Use gpus_minimum_runtime.": "cuda_version",
    "NOTIFY_HOOK gets the job's id, and can ask pyhistory.": "email_attributes",
    "A job has one slot. Use request_cpus for more cores.": """machine_count node_count
        parallel_script_shadow parallel_script_starter WantParallelScheduling""",
    "Run java from a vanilla job, and list the jars in transfer_input_files.": """jar_files java_vm_args
        java_vm_arguments java_vm_arguments2""",
    "Jobs run only in this pool. Use the vanilla universe.": """grid_resource batch_extra_submit_args
        batch_project batch_queue batch_runtime remote_universe remote_grid_resource cloud_label_names
        arc_application arc_data_staging arc_resources arc_rte azure_admin_key azure_admin_username
        azure_auth_file azure_image azure_location azure_size ec2_access_key_id ec2_ami_id
        ec2_availability_zone ec2_block_device_mapping ec2_ebs_volumes ec2_elastic_ip ec2_iam_profile_arn
        ec2_iam_profile_name ec2_instance_type ec2_keypair ec2_keypair_file ec2_parameter_names
        ec2_secret_access_key ec2_security_groups ec2_security_ids ec2_spot_price ec2_tag_names ec2_user_data
        ec2_user_data_file ec2_vpc_ip ec2_vpc_subnet gce_account gce_auth_file gce_image gce_json_file
        gce_machine_type gce_metadata gce_metadata_file gce_preemptible""",
    "Start the virtual machine from a vanilla job.": """vm_checkpoint vm_disk vm_macaddr vm_memory
        vm_networking vm_networking_type vm_no_output_vm vm_type vm_vcpus vm_vnc xen_initrd xen_kernel
        xen_kernel_params xen_root""",
    "Send the credential as a file, with transfer_input_files.": """x509userproxy use_x509userproxy
        delegate_job_gsi_credentials_lifetime use_scitoken use_scitokens scitokens_file use_oauth_services
        aws_access_key_id_file aws_secret_access_key_file aws_region s3_access_key_id_file
        s3_secret_access_key_file gs_access_key_id_file gs_secret_access_key_file""",
    "Use transfer_output_remaps, or copy the files from the job's script.": """output_destination
        output_directory checkpoint_destination file_remaps""",
    "List plain files in transfer_input_files, or http, https and file URLs.": """transfer_plugins
        public_input_files transfer_common_input fetch_files local_files""",
    "Encrypt the files yourself.": """encrypt_execute_directory encrypt_input_files encrypt_output_files
        dont_encrypt_input_files dont_encrypt_output_files""",
    "Use retry_request_memory or retry_request_disk.": "on_evict_checks",
    "Set the limit with ulimit in the job's script.": "core_size stack_size",
    "Use initialdir, or change folder in the job's script.": "remote_initialdir",
    "Use job_ad_information_attrs or submit_event_notes.": """ulog_execute_attrs submit_event_user_notes
        submit_event_notes_attrs job_machine_attrs job_machine_attrs_history_length""",
    "Use on_exit_remove.": "exit_requirements",
    "Use request_memory.": "memory_usage",
    "Use batch_name.": "jobset",
    "Use log.": "dagman_log",
    "Keep the executable in place until the job has started.": "copy_to_spool",
    "The pool chooses the job's account.": "run_as_owner load_profile primary_unix_group",
    "Do this in a script that wraps the program.": """tool_daemon_args tool_daemon_arguments tool_daemon_cmd
        tool_daemon_error tool_daemon_input tool_daemon_output suspend_job_at_exec manifest manifest_dir
        skip_if_dataflow want_job_networking erase_output_and_error_on_restart""",
    "Remove the line.": """allow_arguments_v1 allow_environment_v1 append_files buffer_block_size buffer_files
        buffer_size compress_files dagman_job_id interactive_args interactive_executable keep_claim_idle
        match_list_length next_job_start_delay rendezvousdir skip_filechecks starter_debug starter_log
        want_ads want_io_proxy""",
    "A pattern that matches nothing is a warning, and `matching files` or `dirs` chooses the kind.": """
        SubmitWarnEmptyMatches SubmitFailEmptyMatches SubmitWarnDuplicateMatches SubmitAllowDuplicateMatches
        SubmitMatchDirectories""",
}

KEYWORDS = {
    keyword.name: keyword
    for keyword in (
        *_WORKING,
        *_RECORDED_ONLY,
        *(Keyword(name, instead=instead) for instead, names in _IGNORED.items() for name in names.split()),
    )
}
BY_SPELLING = {spelling: keyword for keyword in KEYWORDS.values() for spelling in keyword.spellings}
