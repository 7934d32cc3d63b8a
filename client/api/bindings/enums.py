"""The bindings' enums, with HTCondor's numbers."""

from enum import IntEnum

from pybatchd.common.job import codes

JobStatus = IntEnum(  # type: ignore[misc]
    "JobStatus",
    {each.name: each.value for each in codes.JobStatus} | {"TRANSFERRING_OUTPUT": 6},
    module=__name__,
)
# Programs compare with types that we never write, so all of a job's types are here, in order from 0.
JobEventType = IntEnum(
    "JobEventType",
    """SUBMIT EXECUTE EXECUTABLE_ERROR CHECKPOINTED JOB_EVICTED JOB_TERMINATED IMAGE_SIZE SHADOW_EXCEPTION
    GENERIC JOB_ABORTED JOB_SUSPENDED JOB_UNSUSPENDED JOB_HELD JOB_RELEASED NODE_EXECUTE NODE_TERMINATED
    POST_SCRIPT_TERMINATED GLOBUS_SUBMIT GLOBUS_SUBMIT_FAILED GLOBUS_RESOURCE_UP GLOBUS_RESOURCE_DOWN
    REMOTE_ERROR JOB_DISCONNECTED JOB_RECONNECTED JOB_RECONNECT_FAILED GRID_RESOURCE_UP GRID_RESOURCE_DOWN
    GRID_SUBMIT JOB_AD_INFORMATION JOB_STATUS_UNKNOWN JOB_STATUS_KNOWN JOB_STAGE_IN JOB_STAGE_OUT
    ATTRIBUTE_UPDATE PRESKIP CLUSTER_SUBMIT CLUSTER_REMOVE FACTORY_PAUSED FACTORY_RESUMED NONE FILE_TRANSFER
    RESERVE_SPACE RELEASE_SPACE FILE_COMPLETE FILE_USED FILE_REMOVED DATAFLOW_JOB_SKIPPED COMMON_FILES""",
    module=__name__,
    start=0,
)


class JobAction(IntEnum):
    Hold = 1
    Release = 2
    Remove = 3
    RemoveX = 4
    Vacate = 5
    VacateFast = 6
    Suspend = 8
    Continue = 9


class AdType(IntEnum):
    Startd = 0
    Schedd = 1
    Submitter = 6
    Any = 10
    Negotiator = 13
    Slot = 24


class DaemonType(IntEnum):
    Schedd = 3
    Startd = 4
    Collector = 5
    Negotiator = 6
