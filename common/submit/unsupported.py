"""HTCondor's submit keywords and job attributes that have no effect here, with what to do instead."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base.errors import Notice


class Feature(NamedTuple):
    """An unsupported feature of HTCondor, with the keywords and attributes that ask for it."""

    instead: str
    # Each name may be followed by `=` and the value that asks for what pybatchd does anyway.
    keywords: str = ""
    attributes: str = ""
    # The job's result is the same without a hint, so its keywords draw a warning and not an error.
    is_hint: bool = False


FEATURES = [
    Feature(
        "The host's SINGULARITY_, PODMAN_ or DOCKER_EXTRA_ARGUMENTS can add mounts and ports.",
        "container_service_names mount_under_scratch",
        "ContainerServiceNames MountUnderScratch",
    ),
    Feature("Use container_image.", attributes="SingularityImage RequestedChroot"),
    Feature(
        "Log in to the registry on the execute host, as the job's account.",
        "docker_send_credentials=false",
        "DockerSendCredentials=false",
    ),
    Feature("Use gpus_minimum_runtime.", "cuda_version", "CUDAVersion"),
    Feature(
        "Use `universe = parallel` with machine_count.",
        "parallel_script_shadow parallel_script_starter",
        """MachineCount=1 MinHosts=1 MaxHosts=1 WantParallelScheduling=false
        WantParallelSchedulingGroups=false ParallelScriptShadow ParallelScriptStarter""",
    ),
    Feature(
        "Run java from a vanilla job, and list the jars in transfer_input_files.",
        "jar_files java_vm_args java_vm_arguments java_vm_arguments2",
        "JarFiles JavaVMArgs JavaVMArguments",
    ),
    Feature(
        "Jobs run only in this pool. Use the vanilla universe.",
        """grid_resource batch_extra_submit_args batch_project batch_queue batch_runtime remote_universe
        remote_grid_resource cloud_label_names arc_application arc_data_staging arc_resources arc_rte
        azure_admin_key azure_admin_username azure_auth_file azure_image azure_location azure_size
        ec2_access_key_id ec2_ami_id ec2_availability_zone ec2_block_device_mapping ec2_ebs_volumes
        ec2_elastic_ip ec2_iam_profile_arn ec2_iam_profile_name ec2_instance_type ec2_keypair
        ec2_keypair_file ec2_parameter_names ec2_secret_access_key ec2_security_groups ec2_security_ids
        ec2_spot_price ec2_tag_names ec2_user_data ec2_user_data_file ec2_vpc_ip ec2_vpc_subnet gce_account
        gce_auth_file gce_image gce_json_file gce_machine_type gce_metadata gce_metadata_file
        gce_preemptible""",
        """GridResource BatchExtraSubmitArgs BatchProject BatchQueue BatchRuntime CloudLabelNames
        ArcApplication ArcDataStaging ArcResources ArcRte EC2AccessKeyId EC2AmiID EC2AvailabilityZone
        EC2BlockDeviceMapping EC2EBSVolumes EC2ElasticIp EC2IamProfileArn EC2IamProfileName EC2InstanceType
        EC2KeyPair EC2KeyPairFile EC2ParameterNames EC2SecretAccessKey EC2SecurityGroups EC2SecurityIDs
        EC2SpotPrice EC2TagNames EC2UserData EC2UserDataFile EC2VpcIp EC2VpcSubnet GceAccount GceAuthFile
        GceImage GceJsonFile GceMachineType GceMetadata GceMetadataFile GcePreemptible""",
    ),
    Feature(
        "Start the virtual machine from a vanilla job.",
        """vm_checkpoint vm_disk vm_macaddr vm_memory vm_networking vm_networking_type vm_no_output_vm
        vm_type vm_vcpus vm_vnc xen_initrd xen_kernel xen_kernel_params xen_root""",
        "JobVMType JobVMMemory JobVMNetworking JobVMCheckpoint VM_MACAddr",
    ),
    Feature(
        "Send the credential as a file, with transfer_input_files.",
        """x509userproxy use_x509userproxy=false use_scitoken=false use_scitokens=false scitokens_file
        use_oauth_services aws_access_key_id_file aws_secret_access_key_file aws_region s3_access_key_id_file
        s3_secret_access_key_file gs_access_key_id_file gs_secret_access_key_file""",
        """X509UserProxy DelegateJobGSICredentialsLifetime ScitokensFile OAuthServicesNeeded
        SendCredential=false AWSRegion""",
    ),
    Feature(
        "Use transfer_output_remaps, or copy the files from the job's script.",
        "output_directory checkpoint_destination file_remaps",
        "OutputDirectory CheckpointDestination FileRemaps",
    ),
    Feature(
        "List the files in transfer_input_files. A host fetches each large one only once.",
        "public_input_files",
        "PublicInputFiles",
    ),
    Feature(
        "Encrypt the files yourself.",
        "encrypt_execute_directory=false encrypt_input_files encrypt_output_files",
        "EncryptExecuteDirectory=false EncryptInputFiles EncryptOutputFiles",
    ),
    Feature("Use retry_request_memory or retry_request_disk.", "on_evict_checks", "OnEvictChecks"),
    Feature("Use when_to_transfer_output = ON_EXIT_OR_EVICT.", attributes="SpoolOnEvict=false"),
    Feature(
        "Have the job checkpoint by itself, and set checkpoint_exit_code.",
        attributes="WantCheckpointSignal=false CheckpointSig",
    ),
    Feature("Use on_exit_remove.", "exit_requirements", "ExitRequirements"),
    Feature("Use periodic_remove = JobStatus == 5.", attributes="Nonessential=false"),
    Feature(
        "Run the jobs as a DAG, whose nodes are removed with it.", attributes="OtherJobRemoveRequirements"
    ),
    Feature("Use a FINAL or SERVICE node.", attributes="DAGLifetimeJob=false"),
    Feature("Use pyhold, max_materialize or max_idle.", attributes="JobMaterializePaused=0"),
    Feature("Give the program's full path.", attributes="PreserveRelativeExecutable=false"),
    Feature("Use log, which gets every event.", "dagman_log", "DAGManNodesMask"),
    Feature("Use concurrency_limits to bound how many run.", "next_job_start_delay=0", "NextJobStartDelay=0"),
    Feature("The pool chooses the job's account and group.", "primary_unix_group", "PrimaryUnixGroup"),
    Feature("Chirp is missing. Write results to a file.", "want_io_proxy=false", "WantIOProxy=false"),
    Feature(
        "Do this in a script that wraps the program.",
        """tool_daemon_args tool_daemon_arguments tool_daemon_cmd tool_daemon_error tool_daemon_input
        tool_daemon_output suspend_job_at_exec=false manifest=false manifest_dir skip_if_dataflow=false
        want_job_networking=true erase_output_and_error_on_restart=true""",
        """ToolDaemonCmd ToolDaemonArgs ToolDaemonArguments SuspendJobAtExec=false ManifestDesired=false
        ManifestDir SkipIfDataflow=false WantJobNetworking=true EraseOutputAndErrorOnRestart=true HookKeyword
        PreCmd PreArgs PreArguments PreEnv PreEnvironment PostCmd PostArgs PostArguments PostEnv
        PostEnvironment""",
    ),
    Feature("The log is plain text.", attributes="UserLogUseXML=false"),
    Feature(
        "No slot is claimed ahead of time. Allow for the wait with deferral_window.",
        attributes="DeferralPrepTime=0",
    ),
    Feature("A sandbox gets a copy of the file.", attributes="StreamIn=false"),
    Feature(
        "NOTIFY_HOOK gets the job's id, and can ask pyhistory.", "email_attributes", "EmailAttributes", True
    ),
    Feature(
        "Use job_ad_information_attrs or submit_event_notes.",
        "ulog_execute_attrs submit_event_notes_attrs",
        "UlogExecuteEventAttrs SubmitEventNotesAttrs",
        True,
    ),
    Feature(
        "LastRemoteHost and FailedMachines say where the job ran.",
        "job_machine_attrs job_machine_attrs_history_length match_list_length",
        "JobMachineAttrs JobMachineAttrsHistoryLength LastMatchListLength",
        True,
    ),
    Feature("Use request_memory.", "memory_usage", is_hint=True),
    Feature("Use batch_name.", "jobset", "JobSetName", True),
    Feature("Keep the executable in place until the job has started.", "copy_to_spool=false", is_hint=True),
    Feature(
        "The pool chooses the job's account.", "run_as_owner load_profile", "RunAsOwner LoadProfile", True
    ),
    Feature(
        "Remove the line.",
        """allow_arguments_v1 allow_environment_v1 append_files buffer_block_size buffer_files buffer_size
        compress_files container_is_common dagman_job_id delegate_job_gsi_credentials_lifetime
        dont_encrypt_input_files dont_encrypt_output_files fetch_files interactive_args
        interactive_executable keep_claim_idle=0 local_files rendezvousdir skip_filechecks=false
        starter_debug starter_log want_ads""",
        "KeepClaimIdle=0 JobStarterDebug JobStarterLog IwdFlushNFSCache=false",
        True,
    ),
    Feature(
        "A pattern that matches nothing is reported, and `matching files` or `dirs` chooses the kind.",
        """SubmitWarnEmptyMatches SubmitFailEmptyMatches SubmitWarnDuplicateMatches
        SubmitAllowDuplicateMatches SubmitMatchDirectories""",
        is_hint=True,
    ),
]


def entries(names: str) -> list[tuple[str, str]]:
    """Return each name in a feature's list, with its harmless value or ""."""
    return [entry.partition("=")[::2] for entry in names.split()]


_ATTRIBUTES = {
    name.lower(): (feature.instead, harmless)
    for feature in FEATURES
    for name, harmless in entries(feature.attributes)
}


def why_unsupported(name: str, value: object = None) -> Notice | None:
    """Return why a job cannot have this attribute with this value, or None if it can."""
    instead, harmless = _ATTRIBUTES.get(name.lower(), ("", ""))
    if not instead or str(value).lower() in (harmless, "undefined"):
        return None
    return Notice(f"The attribute {name} is not supported.", instead)
