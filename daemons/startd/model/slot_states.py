"""A slot's states and activities, and the one table of their transitions."""

from enum import StrEnum, auto


class SlotState(StrEnum):
    """HTCondor's State and Activity, as a pair."""

    OWNER = "Owner/Idle"
    UNCLAIMED = "Unclaimed/Idle"
    CLAIMED = "Claimed/Idle"
    BUSY = "Claimed/Busy"
    SUSPENDED = "Claimed/Suspended"
    RETIRING = "Claimed/Retiring"
    VACATING = "Preempting/Vacating"
    KILLING = "Preempting/Killing"
    # This slot is empty, but another slot of the draining machine still has a claim.
    DRAINING = "Drained/Retiring"
    DRAINED = "Drained/Idle"

    def __init__(self, pair: str) -> None:
        self.state_name, _, self.activity = pair.partition("/")


class Trigger(StrEnum):
    """What can happen to a slot."""

    OWNER_ARRIVES = auto()
    OWNER_LEAVES = auto()
    DRAIN_BEGINS = auto()
    DRAIN_COMPLETES = auto()
    DRAIN_ENDS = auto()
    CLAIM = auto()
    RELEASE = auto()
    JOB_STARTS = auto()
    JOB_ENDS = auto()
    SUSPEND = auto()
    CONTINUE = auto()
    RETIRE = auto()
    UNRETIRE = auto()
    VACATE = auto()
    KILL = auto()


TRANSITIONS: dict[SlotState, dict[Trigger, SlotState]] = {
    SlotState.OWNER: {
        Trigger.OWNER_LEAVES: SlotState.UNCLAIMED,
        Trigger.DRAIN_BEGINS: SlotState.DRAINING,
    },
    SlotState.UNCLAIMED: {
        Trigger.OWNER_ARRIVES: SlotState.OWNER,
        Trigger.DRAIN_BEGINS: SlotState.DRAINING,
        Trigger.CLAIM: SlotState.CLAIMED,
    },
    SlotState.CLAIMED: {
        Trigger.JOB_STARTS: SlotState.BUSY,
        Trigger.RELEASE: SlotState.OWNER,
    },
    SlotState.BUSY: {
        Trigger.JOB_ENDS: SlotState.CLAIMED,
        Trigger.SUSPEND: SlotState.SUSPENDED,
        Trigger.RETIRE: SlotState.RETIRING,
        Trigger.VACATE: SlotState.VACATING,
        Trigger.KILL: SlotState.KILLING,
    },
    SlotState.SUSPENDED: {
        Trigger.JOB_ENDS: SlotState.CLAIMED,
        Trigger.CONTINUE: SlotState.BUSY,
        Trigger.RETIRE: SlotState.RETIRING,
        Trigger.VACATE: SlotState.VACATING,
        Trigger.KILL: SlotState.KILLING,
    },
    SlotState.RETIRING: {
        Trigger.JOB_ENDS: SlotState.CLAIMED,
        Trigger.SUSPEND: SlotState.SUSPENDED,
        Trigger.UNRETIRE: SlotState.BUSY,
        Trigger.VACATE: SlotState.VACATING,
        Trigger.KILL: SlotState.KILLING,
    },
    SlotState.VACATING: {
        Trigger.KILL: SlotState.KILLING,
        # The job succeeded before its eviction reached it, and the next run has taken the slot.
        Trigger.JOB_ENDS: SlotState.CLAIMED,
        Trigger.RELEASE: SlotState.OWNER,
    },
    SlotState.KILLING: {
        Trigger.JOB_ENDS: SlotState.CLAIMED,
        Trigger.RELEASE: SlotState.OWNER,
    },
    SlotState.DRAINING: {
        Trigger.DRAIN_COMPLETES: SlotState.DRAINED,
        Trigger.DRAIN_ENDS: SlotState.OWNER,
    },
    SlotState.DRAINED: {
        Trigger.DRAIN_ENDS: SlotState.OWNER,
    },
}
