"""What commands ask of a startd. Each request is answered by Done or a Refusal."""

from enum import StrEnum

import attrs

from pybatchd.common.protocol.schema import Message, Role, sent_by


class DrainSpeed(StrEnum):
    # Jobs get their retirement and vacate times.
    GRACEFUL = "graceful"
    # Jobs get their vacate time.
    QUICK = "quick"
    # Jobs are killed.
    FAST = "fast"


@sent_by(Role.CLIENT)
@attrs.define
class DrainMachine(Message):
    """Empty every slot and start nothing more. Answered once the drain is on disk."""

    # The host, or one of its slots. Empty for whichever startd is asked.
    machine: str = ""
    speed: DrainSpeed = DrainSpeed.GRACEFUL
    reason: str = ""
    resume_on_completion: bool = False
    # An expression that has to be true on every slot.
    check: str = ""


@sent_by(Role.CLIENT)
@attrs.define
class CancelDrain(Message):
    machine: str = ""
    # If given, the DrainingRequestId of the drain in progress.
    request_id: str = ""


@sent_by(Role.CLIENT)
@attrs.define
class PauseMachine(Message):
    """A quick drain that the person at the desk begins and ends. It replaces an earlier pause."""

    # 0 for a pause that lasts until ResumeMachine.
    duration_s: float = 0.0


@sent_by(Role.CLIENT)
@attrs.define
class ResumeMachine(Message):
    pass


@sent_by(Role.CLIENT)
@attrs.define
class VacateSlots(Message):
    """End the claims on these slots or hosts, or on all slots if none is named."""

    names: list[str] = attrs.Factory(list)
    # Only the slots on which this expression is true.
    constraint: str = ""
    # Kill the jobs, with no retirement or vacate time.
    fast: bool = False
