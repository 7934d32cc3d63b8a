"""The HTCondor settings and templates that pybatchd does not support, with what to do instead.

The supported settings are declared in config/defaults, and a declaration wins over a pattern here. A declared
family loses only to a narrower entry here: MACHINE_RESOURCE_<NAME> does not cover MACHINE_RESOURCE_NAMES or
MACHINE_RESOURCE_INVENTORY_*.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from pybatchd.common.config import declarations


class Unsupported(NamedTuple):
    remedy: str
    # The names are separated by white space. One * in a name stands for any text.
    names: str


_ADMISSION = "A pool admits its own accounts, and the hosts that `pymaster invite` lets join. Remove it."
_POLICY = "Write the policy with START, SUSPEND, CONTINUE, PREEMPT and KILL."

UNSUPPORTED = (
    Unsupported(
        _ADMISSION,
        """ALLOW_* DENY_* HOSTALLOW_* HOSTDENY_* SEC_* AUTH_SSL_* GSI_* KERBEROS_* SCITOKENS_* SSL_* TRUST_*
        BOOTSTRAP_SSL_* DELEGATE_* FS_* *_MAPFILE QUEUE_SUPER_USER_MAY_IMPERSONATE
        QUEUE_ALL_USERS_TRUSTED SETTABLE_ATTRS_* GRIDMAP USE_VOMS_ATTRIBUTES VALID_COD_USERS
        PROTECTED_JOB_ATTRS IMMUTABLE_JOB_ATTRS SECURE_JOB_ATTRS""",
    ),
    Unsupported(
        "A personal pool runs as its owner, and `pymaster install` sets up a system pool's accounts.",
        """CONDOR_IDS SOFT_UID_DOMAIN *_USER DEDICATED_EXECUTE_ACCOUNT_REGEXP EXECUTE_LOGIN_IS_DEDICATED
        STARTER_ALLOW_RUNAS_OWNER SHADOW_RUN_UNKNOWN_USER_JOBS DISCARD_SESSION_KEYRING_ON_STARTUP""",
    ),
    Unsupported(
        "Each daemon writes one rotated log in the pool's folder; wrap a policy in debug() to trace it.",
        """*_DEBUG DEBUG_TIME_FORMAT LOG_TO_SYSLOG LOGS_USE_TIMESTAMP TOUCH_LOG_INTERVAL TRUNC_*
        MAX_NUM_* *_LOG""",
    ),
    Unsupported(
        "Give each job a `log` in its submit file, and use pyhistory for finished jobs.",
        """EVENT_LOG EVENT_LOG_* HISTORY HISTORY_* MAX_HISTORY_LOG MAX_HISTORY_ROTATIONS ROTATE_HISTORY_*
        ENABLE_HISTORY_ROTATION PER_JOB_HISTORY_DIR STARTD_HISTORY JOB_EPOCH_HISTORY* POOL_HISTORY_*
        KEEP_POOL_HISTORY ENABLE_USERLOG_* DEFAULT_USERLOG_FORMAT_OPTIONS CREATE_LOCKS_ON_LOCAL_DISK
        IGNORE_NFS_LOCK_ERRORS LOG_ON_NFS_IS_ERROR""",
    ),
    Unsupported(
        "A pool keeps its files in one folder. Name that folder in the variable PYBATCHD_HOME.",
        """LOCAL_DIR LOG SPOOL EXECUTE *_EXECUTE LOCK *_LOCK RUN ETC TILDE JOB_QUEUE_LOG *_ADDRESS_FILE
        *_DAEMON_AD_FILE DAEMON_SOCKET_DIR LOCAL_DISK_LOCK_DIR CRED_STORE_DIR TMP_DIR TEMP_DIR
        ALTERNATE_JOB_SPOOL ACCOUNTANT_DATABASE_FILE VALID_SPOOL_FILES PREEN PREEN_* CONDOR_FSYNC""",
    ),
    Unsupported(
        "The programs come from the installed Python package. Remove it.",
        """RELEASE_DIR BIN SBIN LIB LIBEXEC INCLUDE SHARE MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD SHADOW
        STARTER STARTER_LIST SHADOW_LIST STARTER_LOCAL DC_DAEMON_LIST START_MASTER START_DAEMONS
        MASTER_ARGS COLLECTOR_ARGS NEGOTIATOR_ARGS SCHEDD_ARGS STARTD_ARGS MASTER_ENVIRONMENT
        COLLECTOR_ENVIRONMENT SCHEDD_ENVIRONMENT MASTER_NEW_BINARY_* MASTER_CHECK_NEW_EXEC_INTERVAL
        *_PLUGINS PLUGINS PLUGIN_DIR CLASSAD_USER_*""",
    ),
    Unsupported(
        "Put settings in config.d/*.conf, and run pyreconfig.",
        """ENABLE_RUNTIME_CONFIG ENABLE_PERSISTENT_CONFIG PERSISTENT_CONFIG_DIR RUNTIME_CONFIG_ADMIN
        USER_CONFIG_FILE""",
    ),
    Unsupported(
        "Use NETWORK_INTERFACE, TCP_FORWARDING_HOST, COLLECTOR_PORT and SCHEDD_PORT, or remove it.",
        """NETWORK_* BIND_ALL_INTERFACES PRIVATE_NETWORK_* USE_SHARED_PORT *_SHARED_PORT SHARED_PORT
        SHARED_PORT_* CCB_* *_PORT LOWPORT HIGHPORT *_LOWPORT *_HIGHPORT ENABLE_IPV4 ENABLE_IPV6 PREFER_IPV4
        TCP_* *_WITH_TCP WANT_UDP_COMMAND_SOCKET *_SOCKET_BUFSIZE SOCKET_LISTEN_BACKLOG NEGOTIATOR_HOST
        SCHEDD_HOST *_TIMEOUT_MULTIPLIER *_FILE_DESCRIPTORS""",
    ),
    Unsupported(
        "Set FULL_HOSTNAME to change the name that this host goes by.",
        """NETWORK_HOSTNAME DEFAULT_DOMAIN_NAME NO_DNS HOST_ALIAS MASTER_NAME COLLECTOR_NAME NEGOTIATOR_NAME
        SCHEDD_NAME STARTD_NAME""",
    ),
    Unsupported(
        "A pool has one collector, and sends no jobs elsewhere. pyoverflow borrows machines from Slurm.",
        """FLOCK_* CONDOR_VIEW_* COLLECTOR_FORWARD_* HAD HAD_* HA_* MASTER_HA_LIST REPLICATION REPLICATION_*
        JOB_ROUTER JOB_ROUTER_* GRIDMANAGER GRIDMANAGER_* *_GAHP C_GAHP_* BLAHPD_* ANNEX_* HPC_ANNEX_*
        CONDOR_DEVELOPERS CONDOR_DEVELOPERS_COLLECTOR ABSENT_* OFFLINE_*""",
    ),
    Unsupported(
        "Only jobs with `notification` send mail, through MAIL. Follow daemons with `pymaster status`.",
        """MAIL_FROM SENDMAIL SMTP_SERVER CONDOR_ADMIN CONDOR_SUPPORT_EMAIL EMAIL_SIGNATURE
        EMAIL_NOTIFICATION_CC PUBLISH_OBITUARIES OBITUARY_LOG_LENGTH JOB_DEFAULT_NOTIFICATION""",
    ),
    Unsupported(
        "The universes are vanilla, container, docker, parallel, local and scheduler. "
        "See CONTAINER_RUNTIMES and START_PARALLEL_UNIVERSE.",
        """DOCKER_* SINGULARITY_* APPTAINER_* CONTAINER_* JAVA JAVA_* VM_* XEN_* LIBVIRT_*
        OPENMPI_* MPI_CONDOR_RSH_PATH DEDICATEDSCHEDULER DEDICATED_SCHEDULER_* PARALLELSCHEDULINGGROUP
        UNUSED_CLAIM_TIMEOUT BOINC_* ENABLE_BACKFILL BACKFILL_SYSTEM START_BACKFILL EVICT_BACKFILL""",
    ),
    Unsupported(
        "Have the job save its own state, and set checkpoint_exit_code in its submit file.",
        "PERIODIC_CHECKPOINT CKPT_* USE_CKPT_SERVER CHECKPOINT_*",
    ),
    Unsupported(
        "No credentials are managed. Send a token as one of the job's input files.",
        "CREDD CREDD_* CRED_* CREDMON_* LOCAL_CREDMON_* *_CLIENT_ID *_CLIENT_SECRET_FILE *_TOKEN_URL",
    ),
    Unsupported(
        "Jobs are tracked by cgroup or process tree without set-up, and held if they pass request_memory.",
        """BASE_CGROUP CGROUP_* PROCD PROCD_* USE_PROCD USE_GID_PROCESS_TRACKING *_TRACKING_GID
        USE_PROCESS_GROUPS PID_SNAPSHOT_INTERVAL MEMORY_USAGE_METRIC STARTER_RLIMIT_AS USE_PSS""",
    ),
    Unsupported(
        "A job gets a sandbox folder and its own environment. Do any further set-up in the job's script.",
        """USER_JOB_WRAPPER STARTER_JOB_ENVIRONMENT
        *_RENICE_INCREMENT MOUNT_UNDER_SCRATCH MOUNT_PRIVATE_DEV_SHM NAMED_CHROOT USE_PID_NAMESPACES
        PER_JOB_NAMESPACES ENFORCE_CPU_AFFINITY ENCRYPT_* LVM_* *_HOOK_KEYWORD
        STARTD_ENFORCE_DISK_LIMITS JOB_EXECDIR_PERMISSIONS STARTER_NUM_THREADS_ENV_VARS ENABLE_CHIRP* CHIRP_*
        SSH_TO_JOB_* SSHD CREATE_CORE_FILES FETCHWORKDELAY""",
    ),
    Unsupported(
        "File transfer has no such setting. FILETRANSFER_PLUGINS lists a host's plugins.",
        """FILETRANSFER_* FILE_TRANSFER_* TRANSFER_QUEUE_* HTTP_PUBLIC_FILES_*
        ENABLE_HTTP_PUBLIC_FILES SIGN_S3_URLS USE_NFS""",
    ),
    Unsupported(
        "Put the matching keyword or +Attribute in the submit file, or in a file that it includes.",
        """SUBMIT_ATTRS SUBMIT_EXPRS SUBMIT_* JOB_TRANSFORM_* APPEND_RANK* APPEND_REQ* DEFAULT_RANK*
        DEFAULT_UNIVERSE JOB_DEFAULT_* DEFAULT_JOB_MAX_RETRIES
        EXTENDED_SUBMIT_* SYSTEM_JOB_MACHINE_ATTRS* WARN_ON_UNUSED_SUBMIT_FILE_MACROS""",
    ),
    Unsupported(
        "NVIDIA's GPUs are found by default. Declare others with MACHINE_RESOURCE_GPUs and GPU_PROPERTIES.",
        """MACHINE_RESOURCE_INVENTORY_* ENVIRONMENT_FOR_* ENVIRONMENT_VALUE_FOR_* GPU_* STARTD_DETECT_GPUS
        STARTER_HIDE_GPU_DEVICES""",
    ),
    Unsupported(
        "Size the machine with NUM_CPUS and MEMORY, and its slots with SLOT_TYPE_<n> and NUM_SLOTS_TYPE_<n>.",
        """COUNT_HYPERTHREAD_CPUS MAX_NUM_CPUS RESERVED_SWAP DISK MAX_SLOT_TYPES CONSUMPTION_*
        MODIFY_REQUEST_EXPR_* MUST_MODIFY_REQUEST_EXPRS CLAIM_PARTITIONABLE_LEFTOVERS STARTD_RESOURCE_PREFIX
        MACHINE_RESOURCE_NAMES""",
    ),
    Unsupported(
        _POLICY,
        """SLOTS_CONNECTED_TO_* KBDD KBDD_* STARTD_HAS_BAD_UTMP DISCONNECTED_KEYBOARD_IDLE_BOOST
        STARTD_SLOT_ATTRS STARTD_NOCLAIM_SHUTDOWN *DAEMON_SHUTDOWN DAEMON_SHUTDOWN_FAST HIBERNATE
        HIBERNATE_* ROOSTER ROOSTER_* START_VANILLA_UNIVERSE""",
    ),
    Unsupported(
        "The master restarts a daemon at once, then waits longer each time, up to MASTER_BACKOFF_CEILING.",
        "MASTER_BACKOFF_CONSTANT MASTER_BACKOFF_FACTOR",
    ),
    Unsupported(
        "Set SHUTDOWN_GRACEFUL_TIMEOUT, the time that `pymaster stop` gives jobs.", "SHUTDOWN_FAST_TIMEOUT"
    ),
    Unsupported("Write the `use` line itself, inside an `if`.", "AUTO_USE_*"),
    Unsupported("List the attributes in STARTD_ATTRS.", "STARTD_EXPRS"),
    Unsupported("Use pydrain to empty a machine for a large job.", "DEFRAG DEFRAG_*"),
    Unsupported(
        "Use pyweb's /metrics, `pystatus -json` and `pyq -json`; measure machines with STARTD_CRON.",
        """GANGLIA* ADSTASH_* STATISTICS_* DCSTATISTICS_* RUNBENCHMARKS BENCHMARKS_* SCHEDD_CRON_*
        MASTER_ATTRS COLLECTOR_ATTRS NEGOTIATOR_ATTRS SCHEDD_ATTRS SCHEDD_COLLECT_STATS_*""",
    ),
    Unsupported(
        "The daemons act on each change at once, and need no such tuning. Remove it.",
        """NEGOTIATOR_MIN_INTERVAL NEGOTIATOR_CYCLE_DELAY NEGOTIATOR_MAX_TIME_*
        NEGOTIATOR_RESOURCE_REQUEST_LIST_SIZE NEGOTIATOR_UPDATE_AFTER_CYCLE NEGOTIATOR_INFORM_STARTD
        NEGOTIATOR_MATCHLIST_CACHING NEGOTIATOR_PREFETCH_* NEGOTIATE_ALL_JOBS_IN_CLUSTER SCHEDD_INTERVAL
        SCHEDD_MIN_INTERVAL *_TIMESLICE *_UPDATE_INTERVAL UPDATE_OFFSET UPDATE_SPREAD_TIME
        JOB_START_COUNT JOB_START_DELAY JOB_STOP_COUNT JOB_STOP_DELAY *_QUERY_WORKERS *_PER_CYCLE
        SHADOW_WORKLIFE SHADOW_SIZE_ESTIMATE ALIVE_INTERVAL MAX_CLAIM_ALIVES_MISSED STARTD_SENDS_ALIVES
        MATCH_TIMEOUT REQUEST_CLAIM_TIMEOUT QUERY_TIMEOUT MAX_PERIODIC_EXPR_INTERVAL SCHEDD_ROUND_ATTR_*
        ENABLE_CLASSAD_CACHING ENABLE_KERNEL_TUNING SCHEDD_ALLOW_LATE_MATERIALIZE CURB_MATCHMAKING
        USE_CLONE_TO_CREATE_PROCESSES QUEUE_CLEAN_INTERVAL STARTD_CRON_AUTOPUBLISH
        GROUP_QUOTA_MAX_ALLOCATION_ROUNDS GROUP_QUOTA_ROUND_ROBIN_RATE""",
    ),
    Unsupported(
        "Share the pool with pyuserprio's factors, accounting groups and concurrency limits.",
        """MAX_JOBS_RUNNING GROUP_AUTOREGROUP MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER
        GROUP_AUTOREGROUP_* GROUP_SORT_EXPR REMOTE_PRIO_FACTOR NICE_USER_* ACCOUNTANT_*
        NEGOTIATOR_DEPTH_FIRST NEGOTIATOR_CONSIDER_EARLY_PREEMPTION NEGOTIATOR_IGNORE_USER_PRIORITIES
        NEGOTIATOR_USE_* NEGOTIATOR_SLOT_* NEGOTIATOR_JOB_CONSTRAINT NEGOTIATOR_MATCH_EXPRS
        USE_GLOBAL_JOB_PRIOS ALLOW_PSLOT_PREEMPTION SCHEDD_PREEMPTION_* PREEMPTION_RANK_STABLE
        PREEMPTION_REQUIREMENTS_STABLE""",
    ),
    Unsupported("Use the DAG file's own statements, or the options of pysubmit_dag.", "DAGMAN_*"),
    Unsupported("Give pyq the matching option; `pyq --help` lists them.", "CONDOR_Q_*"),
)

# HTCondor's templates that config/templates lacks.
UNSUPPORTED_TEMPLATES = {
    "ROLE": Unsupported("", ""),
    "SECURITY": Unsupported(
        _ADMISSION,
        """FIPS get_htcondor_idtokens HOST_BASED recommended recommended_v9_0 recommended_v24_0 STRONG
        USER_BASED WITH_AUTHENTICATION""",
    ),
    "FEATURE": Unsupported(
        "Remove the line. `pyconfig_val use FEATURE` lists the features that work.",
        """ADSTASH AssignAccountingGroup ChildCollector CommonCloudAttributesAWS CommonCloudAttributesGoogle
        ContinuousCronHook GANGLIA GPUsMonitor HPC_ANNEX JobsHaveInstanceIDs KRB Monitor OAUTH
        OneShotCronHook PelicanCache PeriodicCronHook POLICY_EXPR_FRAGMENTS REMOTE_CONFIG
        REMOTE_RUNTIME_CONFIG ScheddCronContinuous ScheddCronOneShot ScheddCronPeriodic ScheddUsermapFile
        SetJobAttrFromUsermap TESTINGMODE_POLICY_VALUES UWCS_DESKTOP_POLICY_VALUES VMware
        DefaultCheckpointDestination PelicanRetryPolicy POLICY_HOURS_TO_START""",
    ),
    "POLICY": Unsupported(
        _POLICY,
        """DESKTOP_HOURS DESKTOP_IDLE OnlyRegisteredCheckpointDestinations STARTD_PUBLISH_CpusUsage
        UWCS_DESKTOP""",
    ),
}


def status(name: str) -> declarations.Setting | Unsupported | None:
    """Return a setting's declaration, or its Unsupported entry, or None if the name is unknown."""
    name = name.upper()
    working = declarations.find(name)
    if working and not working.is_family:
        return working
    if name in unsupported_by_name():
        return unsupported_by_name()[name]
    for start, end, group in _patterns():
        if name.startswith(start) and name.endswith(end):
            stem = working.name.partition("<")[0] if working else ""
            return group if working is None or 0 < len(stem) < len(start) else working
    return working


@cache
def unsupported_by_name() -> dict[str, Unsupported]:
    return {name: group for group in UNSUPPORTED for name in group.names.split() if "*" not in name}


@cache
def _patterns() -> list[tuple[str, str, Unsupported]]:
    """Return each pattern's prefix, suffix and entry. Longer prefixes come first: DAGMAN_* before *_LOG."""
    patterns = [
        (name.partition("*"), group) for group in UNSUPPORTED for name in group.names.split() if "*" in name
    ]
    ends = [(start, end, group) for (start, _, end), group in patterns]
    return sorted(ends, key=lambda pattern: (-len(pattern[0]), -len(pattern[1])))
