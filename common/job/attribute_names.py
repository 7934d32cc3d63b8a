"""The attributes that jobs and slots can have without anyone adding them, some only for a while."""

from pybatchd.common.submit.keywords import KEYWORDS

_OF_JOBS = """
    AccountingGroup AcctGroup AcctGroupUser AllowedExecuteDuration AllowedJobDuration Args Arguments
    AvoidedMachines AvoidedUntil BytesRecvd BytesSent ClusterId Cmd CommittedTime CompletionDate
    ConcurrencyLimits ContainerImage CpusProvisioned CpusUsage CumulativeRemoteSysCpu CumulativeRemoteUserCpu
    CumulativeSlotTime CumulativeSuspensionTime DAGManJobId DAGNodeName DAGScript DeferralTime DeferralWindow
    DiskProvisioned DiskUsage DockerImage EnteredCurrentStatus Environment Err ExecutableSize ExitBySignal
    ExitCode ExitSignal ExitStatus FailedMachines FailedRuns FullDiskHosts FullDiskRetryTime GlobalJobId
    GrownRequests HoldReason HoldReasonCode HoldReasonSubCode ImageSize In IsSpooled Iwd JobBatchId
    JobBatchName JobCurrentStartDate JobCurrentStartExecutingDate JobLastStartDate JobLeaseDuration
    JobMaxRetries JobPrio JobRunCount JobStartDate JobStatus JobSubmitFile JobUniverse LastHoldReason
    LastHoldReasonCode LastHoldReasonSubCode LastJobStatus LastMatchTime LastRemoteHost
    LastRemoteWallClockTime LastSuspensionTime LastVacateTime MaxRequestDisk MaxRequestMemory MemoryIsDefault
    MemoryProvisioned MemoryUsage NextRequestDisk NextRequestMemory NiceUser NumCkpts NumExcusedAttempts
    NumExcusedFailures NumFullDisks NumHolds NumHoldsByReason NumJobCompletions NumJobMatches NumJobStarts
    NumRestarts NumShadowStarts NumSystemHolds NumSystemReleases NumVacates OptionalOutput Out Owner ProcId
    QDate ReleaseReason RemoteHost RemoteSysCpu RemoteUserCpu RemoteWallClockTime RemoveReason RequestCpus
    RequestDisk RequestGPUs RequestMemory RequireGPUs ResidentSetSize RetryRequestDisk RetryRequestMemory
    ScheddName ShadowBday ShouldTransferFiles StderrTail TargetType TotalSubmitProcs TotalSuspensions
    TransferInput TransferInputSizeMB TransferOutput User UserLog VacateReason WantContainer WantDocker
    WhenToTransferOutput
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

KNOWN_ATTRIBUTES = frozenset(
    [
        *f"{_OF_JOBS} {_OF_SLOTS} {_OF_POLICIES}".split(),
        *(side + name for side in ("Remote", "Submitter") for name in _OF_RIVALS.split()),
        *(keyword.attribute for keyword in KEYWORDS.values() if keyword.attribute),
    ]
)
