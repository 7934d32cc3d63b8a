"""The states of a run, which is one attempt at a job, and the one table of their transitions.

The schedd, the startd and the starter each keep a state for every run that they know, and change it in one
function, by looking up an event here. A daemon may hear of an event late or never, so their states can differ
for a moment. Reports and orders may also be repeated, so an event that the table does not list for a state
leaves that state as it is.
"""

from __future__ import annotations

from enum import StrEnum


class RunState(StrEnum):
    """Where a run is. It begins as ASSIGNED or STARTING. The schedd stores these values."""

    # It waits for its slot, behind another run of the same claim.
    ASSIGNED = "assigned"
    # It was told to stop while it waited. It may have got its slot before the order arrived.
    RECALLING = "recalling"
    # It has its slot, and its sandbox and inputs are being prepared.
    STARTING = "starting"
    # It was told to stop after it got its slot and before its program started.
    CANCELLING = "cancelling"
    # Its program has started. This lasts until its outputs are delivered.
    RUNNING = "running"
    SUSPENDED = "suspended"
    # It was told to stop after its program started, and has its grace time to exit.
    STOPPING = "stopping"
    # Its processes are being killed. Only the starter sees this state.
    KILLING = "killing"
    # No process of it is left.
    ENDED = "ended"

    def after(self, event: RunEvent) -> RunState:
        """Return the state that follows the event."""
        return TRANSITIONS[self].get(event, self)


class RunEvent(StrEnum):
    """What can happen to a run."""

    GETS_SLOT = "gets its slot"
    PROGRAM_STARTS = "program starts"
    FREEZES = "is frozen"
    THAWS = "is thawed"
    TOLD_TO_STOP = "is told to stop"
    KILLED = "is killed"
    ENDS = "ends"


_KILLED_OR_ENDS = {RunEvent.KILLED: RunState.KILLING, RunEvent.ENDS: RunState.ENDED}

TRANSITIONS: dict[RunState, dict[RunEvent, RunState]] = {
    RunState.ASSIGNED: {
        RunEvent.GETS_SLOT: RunState.STARTING,
        RunEvent.TOLD_TO_STOP: RunState.RECALLING,
        RunEvent.ENDS: RunState.ENDED,
    },
    RunState.RECALLING: {RunEvent.GETS_SLOT: RunState.CANCELLING, RunEvent.ENDS: RunState.ENDED},
    RunState.STARTING: {
        RunEvent.PROGRAM_STARTS: RunState.RUNNING,
        RunEvent.TOLD_TO_STOP: RunState.CANCELLING,
        **_KILLED_OR_ENDS,
    },
    RunState.CANCELLING: {RunEvent.PROGRAM_STARTS: RunState.STOPPING, **_KILLED_OR_ENDS},
    RunState.RUNNING: {
        RunEvent.FREEZES: RunState.SUSPENDED,
        RunEvent.TOLD_TO_STOP: RunState.STOPPING,
        **_KILLED_OR_ENDS,
    },
    RunState.SUSPENDED: {
        RunEvent.THAWS: RunState.RUNNING,
        RunEvent.TOLD_TO_STOP: RunState.STOPPING,
        **_KILLED_OR_ENDS,
    },
    RunState.STOPPING: _KILLED_OR_ENDS,
    RunState.KILLING: {RunEvent.ENDS: RunState.ENDED},
    RunState.ENDED: {},
}

# The run has not had its slot yet.
WAITING_FOR_SLOT = frozenset({RunState.ASSIGNED, RunState.RECALLING})
# Its program has started. KILLING and ENDED do not tell whether it did.
STARTED = frozenset({RunState.RUNNING, RunState.SUSPENDED, RunState.STOPPING})
# It has been told to stop, and has not ended yet.
BEING_STOPPED = frozenset({RunState.RECALLING, RunState.CANCELLING, RunState.STOPPING, RunState.KILLING})
