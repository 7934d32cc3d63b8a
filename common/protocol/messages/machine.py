"""What commands ask of a startd."""

from enum import StrEnum

from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.records import new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Request

_ADMINISTER = [Route(Role.CLIENT, Role.STARTD, Right.ADMINISTRATOR)]
# The startd takes these from the administrator and from the PAUSE_USERS.
_PAUSE = [Route(Role.CLIENT, Role.STARTD, Right.LOCAL)]


class DrainSpeed(StrEnum):
    # Jobs get their retirement and vacate times.
    GRACEFUL = "graceful"
    # Jobs get their vacate time.
    QUICK = "quick"
    # Jobs are killed.
    FAST = "fast"


class DrainMachine(Request[Done], routes=_ADMINISTER):
    """Empties every slot and starts no further job. It is answered once the drain is on disk."""

    # The host, or one of its slots. Empty for whichever startd is asked.
    machine: str = ""
    speed: DrainSpeed = DrainSpeed.GRACEFUL
    reason: str = ""
    resume_on_completion: bool = False
    # An expression that has to be true on every slot.
    check: str = ""


class CancelDrain(Request[Done], routes=_ADMINISTER):
    machine: str = ""
    # If given, the DrainingRequestId of the drain in progress.
    request_id: str = ""


class PauseMachine(Request[Done], routes=_PAUSE):
    """A quick drain that the person at the machine begins and ends. It replaces an earlier pause."""

    # 0 for a pause that lasts until ResumeMachine.
    duration_s: float = 0.0


class ResumeMachine(Request[Done], routes=_PAUSE):
    pass


class VacateSlots(Request[Done], routes=_ADMINISTER):
    """Ends the claims on these slots or hosts, or on all slots if none is named."""

    names: list[str] = new(list)
    # Only the slots on which this expression is true.
    constraint: str = ""
    # Kill the jobs, with no retirement or vacate time.
    fast: bool = False
