"""The attributes that jobs and slots can have without anyone adding them, some only for a while."""

from pybatchd.common.submit.keywords import KEYWORDS

_OF_JOBS = """
    AccountingGroup AcctGroup AcctGroupUser AllowedExecuteDuration AllowedJobDuration Args Arguments
    AvoidedMachines AvoidedUntil BytesRecvd BytesSent ClusterId Cmd CommittedSlotTime CommittedTime
    CompletionDate ConcurrencyLimits ContainerImage CpusProvisioned CpusUsage CumulativeRemoteSysCpu
    CumulativeRemoteUserCpu CumulativeSlotTime CumulativeSuspensionTime DAGManJobId DAGManNodesLog DAGNodeName
    DAGParentNodeNames DAGScript DeferralTime DeferralWindow DiskProvisioned DiskUsage DockerImage
    EnteredCurrentStatus Environment Err ExecutableSize ExitBySignal ExitCode ExitSignal ExitStatus
    FailedMachines FailedRuns FoldersLeftBehind FullDiskHosts FullDiskRetryTime GlobalJobId GrownRequests
    HoldReason HoldReasonCode HoldReasonSubCode ImageSize In InputFromClient IsSpooled Iwd JobBatchId
    JobBatchName JobCurrentStartDate JobCurrentStartExecutingDate JobLastStartDate JobLeaseDuration
    JobMaxRetries JobPrio JobRunCount JobStartDate JobStatus JobSubmitFile JobUniverse LastHoldReason
    LastHoldReasonCode LastHoldReasonSubCode LastJobStatus LastMatchTime LastRemoteHost
    LastRemoteWallClockTime LastSuspensionTime LastVacateTime MaxRequestDisk MaxRequestMemory MemoryIsDefault
    MemoryProvisioned MemoryUsage NextRequestDisk NextRequestMemory NiceUser NumCkpts NumExcusedAttempts
    NumExcusedFailures NumFullDisks NumHolds NumHoldsByReason NumJobCompletions NumJobMatches NumJobStarts
    NumRestarts NumShadowStarts NumSystemHolds NumSystemReleases NumVacates OptionalOutput Out Owner ProcId
    QDate ReleaseReason RemoteHost RemoteSysCpu RemoteUserCpu RemoteWallClockTime RemoveReason RequestCpus
    RequestDisk RequestGPUs RequestMemory RequireGPUs Requirements ResidentSetSize RetryRequestDisk
    RetryRequestMemory ScheddName SetAsideReason ShadowBday ShouldTransferFiles StageOutFinish StderrTail
    SuccessCheckpointExitBySignal SuccessCheckpointExitSignal TargetType TimerRemove TotalSubmitProcs
    TotalSuspensions TransferIn TransferInput TransferInputSizeMB TransferOutput User UserLog VacateReason
    WantContainer WantDocker WantFTOnCheckpoint WhenToTransferOutput
"""
_OF_SLOTS = """
    Activity Arch AssignedGPUs AvailableGPUs ClockDay ClockMin CondorLoadAvg ConsoleIdle ContainerProblems
    ContainerRuntimes CpuBusy CpuBusyTime CpuIsBusy Cpus CurrentRank Disk DrainReason Draining
    DrainingRequestId DynamicSlot EnteredCurrentActivity EnteredCurrentState FileSystemDomain GPUs
    HasContainer HasDocker HasDockerURL HasFileTransfer HasSIF HasSandboxImage HasSingularity IsOwner JobId
    JobStart KeyboardIdle LastDrainStartTime LoadAvg Machine MachineMaxVacateTime MachineResources MatchId
    MaxJobRetirementTime Memory MyType Name NumDynamicSlots OpSys ParentSlot PartitionableSlot PreemptingUser
    Rank Recalled RemoteOwner RemoteScheddName RemoteUser Requirements RestReason RestUntil SlotID SlotType
    SlotTypeID SlotWeight Start State TotalCondorLoadAvg TotalCpus TotalDisk TotalGPUs TotalLoadAvg
    TotalMemory TotalSlotCpus TotalSlotDisk TotalSlotMemory UidDomain
"""
# What only certain policies see.
_OF_POLICIES = "CurrentTime TotalLocalJobsRunning TotalSchedulerJobsRunning"
_OF_RIVALS = "UserPrio UserResourcesInUse Group NegotiatingGroup GroupQuota GroupResourcesInUse"

JOB_ATTRIBUTES = frozenset(
    [*_OF_JOBS.split(), "CurrentTime", *(each.attribute for each in KEYWORDS.values() if each.attribute)]
)
SLOT_ATTRIBUTES = frozenset([*_OF_SLOTS.split(), "CurrentTime"])
KNOWN_ATTRIBUTES = frozenset(
    [
        *JOB_ATTRIBUTES,
        *SLOT_ATTRIBUTES,
        *_OF_POLICIES.split(),
        *(side + name for side in ("Remote", "Submitter") for name in _OF_RIVALS.split()),
    ]
)
