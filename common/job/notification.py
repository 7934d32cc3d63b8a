"""When a job's owner wants to be told about it, and where."""

import re
from enum import IntEnum

from pybatchd.common.base.errors import UserError

_MOST_ADDRESSES = 10
# Only plain addresses are allowed, since a mail program may take other text for an option, a file or a
# command.
_ADDRESS = re.compile(r"\w[\w.+=-]{0,63}(@\w[\w.-]{0,252})?", re.ASCII)


class NotifyWhen(IntEnum):
    """HTCondor's values of JobNotification."""

    NEVER = 0
    ALWAYS = 1
    COMPLETE = 2
    ERROR = 3
    START = 4
    # HTCondor has no such value.
    BATCH = 5


def addresses_in(text: str) -> list[str]:
    addresses = text.replace(",", " ").replace('"', " ").split()
    if len(addresses) > _MOST_ADDRESSES:
        raise UserError(f"There are more than {_MOST_ADDRESSES} addresses.", "Use a mailing list.")
    for address in addresses:
        if not _ADDRESS.fullmatch(address):
            remedy = "Write addresses such as ann@example.org, with commas between them."
            raise UserError(f"{address[:80]!r} is not a mail address.", remedy)
    return addresses


def checked_addresses(text: str) -> str:
    addresses_in(text)
    return text
