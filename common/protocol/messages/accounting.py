"""Reading and changing the negotiator's fair-share accounts."""

from enum import StrEnum

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request


class Priorities(Message, routes=[Route(Role.NEGOTIATOR, Role.CLIENT, Right.DAEMON)]):
    # One for each submitter and accounting group, with the attributes of HTCondor's Accounting ads.
    accounts: list[ClassAd]
    # What users should know, such as a usage file that was damaged.
    warnings: list[str]


class QueryPriorities(Request[Priorities], routes=[Route(Role.CLIENT, Role.NEGOTIATOR, Right.READ)]):
    pass


class AccountEdit(StrEnum):
    SET_FACTOR = "set_factor"
    SET_PRIORITY = "set_priority"
    RESET_USAGE = "reset_usage"
    # Takes no name.
    RESET_ALL_USAGE = "reset_all_usage"
    DELETE = "delete"


class EditAccount(Request[Done], routes=[Route(Role.CLIENT, Role.NEGOTIATOR, Right.ADMINISTRATOR)]):
    """Changes a submitter's account. It is answered once the change is on disk."""

    edit: AccountEdit
    name: str = ""
    value: float = 0.0
