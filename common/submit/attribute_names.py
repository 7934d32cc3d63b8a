"""The names of all attributes that pybatchd itself may give to jobs and slots, for finding misspellings."""

from pybatchd.common.submit.keywords import KEYWORDS

_OF_JOBS = """
    AccountingGroup AcctGroup AcctGroupUser AllowedExecuteDuration AllowedJobDuration Args Arguments Cmd
    ConcurrencyLimits ContainerImage DAGManJobId DAGManNodesLog DAGNodeName DAGParentNodeNames DAGScript
    DeferralTime DeferralWindow DiskUsage DockerImage Environment Err ExecutableSize ImageSize In
    InputFromClient IsSpooled Iwd JobBatchId JobBatchName JobLeaseDuration JobMaxRetries JobPrio JobSubmitFile
    JobUniverse MaxRequestDisk MaxRequestMemory MemoryIsDefault NextRequestDisk NextRequestMemory NiceUser
    OptionalOutput Out RequestCpus RequestDisk RequestGPUs RequestMemory RequireGPUs Requirements
    RerunOfCluster RerunOfProc
    RowValues RetryRequestDisk RetryRequestMemory ShouldTransferFiles
    SuccessCheckpointExitBySignal SuccessCheckpointExitSignal TimerRemove TransferIn TransferInput
    TransferInputSizeMB TransferOutput UserLog WantContainer WantDocker WantFTOnCheckpoint
    WhenToTransferOutput MaxHosts MinHosts Node NodeAttributes ParallelStart
"""
# These record what has happened to one job, so a rerun of it begins without them.
RECORDED_ATTRIBUTES = """
    AllRemoteHosts FailedNode DisconnectedHost JobDisconnectedDate JobLeaseExpiration NumJobReconnects
    AvoidedMachines AvoidedUntil BatchNumber BytesRecvd BytesSent ClusterId CommittedSlotTime CommittedTime
    CompletionDate CpusProvisioned CpusUsage CumulativeRemoteSysCpu CumulativeRemoteUserCpu CumulativeSlotTime
    CumulativeSuspensionTime DiskProvisioned EnteredCurrentStatus ExitBySignal ExitCode ExitSignal ExitStatus
    FailedMachines FailedRuns FoldersLeftBehind FullDiskHosts FullDiskRetryTime GlobalJobId GrownRequests
    HoldReason HoldReasonCode HoldReasonSubCode InheritedFailedRuns JobAfterMet JobCurrentStartDate
    JobCurrentStartExecutingDate JobLastStartDate JobRunCount JobStartDate JobStatus LastHoldReason
    LastHoldReasonCode LastHoldReasonSubCode LastJobStatus LastMatchTime LastRemoteHost
    LastRemoteWallClockTime LastSuspensionTime LastVacateTime MemoryProvisioned MemoryUsage NodePrioShift
    NumCkpts NumExcusedAttempts NumExcusedFailures NumFullDisks NumHolds NumHoldsByReason NumJobCompletions
    NumJobMatches NumJobStarts NumRestarts NumShadowStarts NumSystemHolds NumSystemReleases NumVacates Owner
    ProcId PyrunSubmitKey QDate ReleaseReason RemoteHost RemoteSysCpu RemoteUserCpu RemoteWallClockTime
    RemoveReason ResidentSetSize ScheddName SetAsideReason ShadowBday StageOutFinish StartFailedHosts
    StartFailure StartFailureCode StartFailureSubCode StderrTail TargetType TotalSubmitProcs TotalSuspensions
    User VacateReason
    NodeRequirements SpoolRerunSeal SpoolSeal
""".split()
_OF_SLOTS = """
    Absent MaxJobLeaseDuration
    Activity Arch AssignedGPUs AvailableGPUs CanHibernate ChildCpus ChildDisk ChildGPUs ChildMemory ChildName
    ChildRemoteUser ClockDay ClockMin CondorLoadAvg CondorPlatform CondorVersion ConsoleIdle ContainerProblems
    ContainerRuntimes CpuBusy CpuBusyTime CpuCacheSize CpuFamily CpuIsBusy CpuModel CpuModelNumber Cpus
    CurrentRank DSlotId DaemonStartTime DesktopProblem DetectedCpus DetectedMemory Disk DrainReason Draining
    DrainingRequestId DynamicSlot EnteredCurrentActivity EnteredCurrentState FileSystemDomain GPUs
    HasContainer HasDocker HasDockerURL HasFileTransfer HasFileTransferPluginMethods HasIOProxy HasJobDeferral
    HasMPI HasReconnect HasSIF HasSandboxImage HasSelfCheckpointTransfers HasSingularity HasSshd HasVM IsOwner
    IsDesktop JobId JobStart KeyboardIdle LastDrainStartTime LoadAvg Machine MachineMaxVacateTime
    MachineResources
    MatchId MaxJobRetirementTime Memory Microarch MyCurrentTime MyType Name NumDynamicSlots OpSys OpSysAndVer
    OpSysLegacy OpSysLongName OpSysMajorVer OpSysName OpSysShortName OpSysVer ParentSlot ParentSlotId
    PartitionableSlot PreemptingUser Rank Recalled RemoteOwner RemoteScheddName RemoteUser Requirements
    RestReason RestUntil RetirementTimeRemaining SlotID SlotType SlotTypeID SlotWeight Start StartdIpAddr
    State TimeToLive TotalCondorLoadAvg TotalCpus TotalDisk TotalGPUs TotalJobRunTime TotalJobSuspendTime
    TotalLoadAvg TotalMemory TotalSlotCpus TotalSlotDisk TotalSlotGPUs TotalSlotMemory TotalSlots UidDomain
    UtsnameMachine UtsnameNodename UtsnameRelease UtsnameSysname UtsnameVersion has_avx has_avx2
    has_avx512_vnni has_avx512dq has_avx512f has_sse4_1 has_sse4_2 has_ssse3
"""
# These exist only while certain policies are evaluated.
_OF_POLICIES = "CurrentTime TotalLocalJobsRunning TotalSchedulerJobsRunning"
_OF_PREEMPTION = "UserPrio UserResourcesInUse Group NegotiatingGroup GroupQuota GroupResourcesInUse"

JOB_ATTRIBUTES = frozenset(
    [
        *_OF_JOBS.split(),
        *RECORDED_ATTRIBUTES,
        "CurrentTime",
        *(each.attribute for each in KEYWORDS.values() if each.attribute),
    ]
)
SLOT_ATTRIBUTES = frozenset([*_OF_SLOTS.split(), "CurrentTime"])
KNOWN_ATTRIBUTES = frozenset(
    [
        *JOB_ATTRIBUTES,
        *SLOT_ATTRIBUTES,
        *_OF_POLICIES.split(),
        *(side + name for side in ("Remote", "Submitter") for name in _OF_PREEMPTION.split()),
    ]
)
