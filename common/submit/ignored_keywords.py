"""HTCondor's submit keywords that have no effect here, by what to do instead."""

IGNORED = {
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
    "Use job_ad_information_attrs or submit_event_notes.": """ulog_execute_attrs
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
