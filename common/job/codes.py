"""HTCondor's numbers for statuses, universes and hold reasons."""

from enum import IntEnum


class JobStatus(IntEnum):
    """A job's status. Status 6 (transferring output) is unused, since Parsl takes it for a failure."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    SUSPENDED = 7


class Universe(IntEnum):
    VANILLA = 5
    SCHEDULER = 7
    PARALLEL = 11
    LOCAL = 12

    @property
    def takes_slots(self) -> bool:
        """Whether its jobs run in slots. The others run on the submit host."""
        return self in (Universe.VANILLA, Universe.PARALLEL)


class HoldCode(IntEnum):
    USER_REQUEST = 1
    JOB_POLICY = 3
    JOB_POLICY_UNDEFINED = 5
    FAILED_TO_CREATE_PROCESS = 6
    UNABLE_TO_OPEN_OUTPUT = 7
    UNABLE_TO_OPEN_INPUT = 8
    UNABLE_TO_OPEN_OUTPUT_STREAM = 9
    TRANSFER_OUTPUT_ERROR = 12
    TRANSFER_INPUT_ERROR = 13
    IWD_ERROR = 14
    SUBMITTED_ON_HOLD = 15
    SPOOLING_INPUT = 16
    MISSED_DEFERRED_START = 20
    STARTD_HELD_JOB = 21
    INVALID_CRON_SETTINGS = 25
    SYSTEM_POLICY = 26
    MAX_TRANSFER_INPUT_EXCEEDED = 32
    MAX_TRANSFER_OUTPUT_EXCEEDED = 33
    JOB_OUT_OF_RESOURCES = 34
    JOB_DURATION_EXCEEDED = 46
    JOB_EXECUTE_EXCEEDED = 47
    # A cluster that the job waits for with `after` has failed. HTCondor has no such code.
    AWAITED_CLUSTER_FAILED = 100
    # A job that the schedd set aside as damaged. HTCondor has no such code, so this is its "unspecified".
    QUARANTINED = 0


INTENDED_HOLDS = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD, HoldCode.SPOOLING_INPUT)
# The subcodes of a hold for using more than was requested.
OVER_MEMORY = 102
OVER_DISK = 104
