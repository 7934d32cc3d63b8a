"""A slot's states and activities, and the one table of moves between them."""

from enum import StrEnum, auto


class Phase(StrEnum):
    """HTCondor's State and Activity, as a pair."""

    OWNER = "Owner/Idle"
    UNCLAIMED = "Unclaimed/Idle"
    CLAIMED = "Claimed/Idle"
    BUSY = "Claimed/Busy"
    SUSPENDED = "Claimed/Suspended"
    RETIRING = "Claimed/Retiring"
    VACATING = "Preempting/Vacating"
    KILLING = "Preempting/Killing"
    # Empty itself, on a draining machine that still has claims.
    DRAINING = "Drained/Retiring"
    DRAINED = "Drained/Idle"

    def __init__(self, pair: str) -> None:
        self.state, _, self.activity = pair.partition("/")


class Trigger(StrEnum):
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


TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    Phase.OWNER: {
        Trigger.OWNER_LEAVES: Phase.UNCLAIMED,
        Trigger.DRAIN_BEGINS: Phase.DRAINING,
    },
    Phase.UNCLAIMED: {
        Trigger.OWNER_ARRIVES: Phase.OWNER,
        Trigger.DRAIN_BEGINS: Phase.DRAINING,
        Trigger.CLAIM: Phase.CLAIMED,
    },
    Phase.CLAIMED: {
        Trigger.JOB_STARTS: Phase.BUSY,
        Trigger.RELEASE: Phase.OWNER,
    },
    Phase.BUSY: {
        Trigger.JOB_ENDS: Phase.CLAIMED,
        Trigger.SUSPEND: Phase.SUSPENDED,
        Trigger.RETIRE: Phase.RETIRING,
        Trigger.VACATE: Phase.VACATING,
        Trigger.KILL: Phase.KILLING,
    },
    Phase.SUSPENDED: {
        Trigger.JOB_ENDS: Phase.CLAIMED,
        Trigger.CONTINUE: Phase.BUSY,
        Trigger.RETIRE: Phase.RETIRING,
        Trigger.VACATE: Phase.VACATING,
        Trigger.KILL: Phase.KILLING,
    },
    Phase.RETIRING: {
        Trigger.JOB_ENDS: Phase.CLAIMED,
        Trigger.SUSPEND: Phase.SUSPENDED,
        Trigger.UNRETIRE: Phase.BUSY,
        Trigger.VACATE: Phase.VACATING,
        Trigger.KILL: Phase.KILLING,
    },
    Phase.VACATING: {
        Trigger.KILL: Phase.KILLING,
        # The job succeeded before it heard of its eviction, and the next in line has the slot.
        Trigger.JOB_ENDS: Phase.CLAIMED,
        Trigger.RELEASE: Phase.OWNER,
    },
    Phase.KILLING: {
        Trigger.JOB_ENDS: Phase.CLAIMED,
        Trigger.RELEASE: Phase.OWNER,
    },
    Phase.DRAINING: {
        Trigger.DRAIN_COMPLETES: Phase.DRAINED,
        Trigger.DRAIN_ENDS: Phase.OWNER,
    },
    Phase.DRAINED: {
        Trigger.DRAIN_ENDS: Phase.OWNER,
    },
}
