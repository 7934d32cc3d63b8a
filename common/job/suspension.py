"""Why a job is suspended."""

from enum import StrEnum


class SuspendedBy(StrEnum):
    """The values of a suspended job's `SuspendedBy`."""

    USER = "user"
    # The machine's policy, if it watches the person at the desk.
    DESK = "desk"
    POLICY = "policy"
