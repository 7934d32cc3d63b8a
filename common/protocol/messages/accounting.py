"""Reading and changing the negotiator's accounts. Any request may be answered by a Refusal."""

from enum import StrEnum

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.CLIENT)
@attrs.define
class QueryPriorities(Message):
    pass


@sent_by(Role.NEGOTIATOR)
@attrs.define
class Priorities(Message):
    # One for each submitter and accounting group, with the attributes of HTCondor's Accounting ads.
    accounts: list[ClassAd]
    # What users should know, such as a usage file that was damaged.
    warnings: list[str]


class AccountEdit(StrEnum):
    SET_FACTOR = "set_factor"
    SET_PRIORITY = "set_priority"
    RESET_USAGE = "reset_usage"
    # Takes no name.
    RESET_ALL_USAGE = "reset_all_usage"
    DELETE = "delete"


@sent_by(Role.CLIENT)
@attrs.define
class EditAccount(Message):
    """Answered by Done once the change is on disk."""

    edit: AccountEdit
    name: str = ""
    value: float = 0.0
