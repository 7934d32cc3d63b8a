"""A guest is an execute host that joins for a while, and may run only some users' jobs."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.classad import ClassAd, Expr, quote

MAX_GUESTS_OF_A_PARTY = 500
MAX_USERS_OF_A_GUEST = 100
# The setting that lists the accounts, besides the administrator's, that may add guests.
SPONSORS_SETTING = "OVERFLOW_BORROWERS"
_OWN_REQUIREMENTS = "GuestRequirements"


def user_clause(users: Sequence[str], scope: str) -> str:
    """Return an expression for: the job in `scope` (MY or TARGET) belongs to one of these users, if any."""
    return f"identicalMember({scope}.User, {{{', '.join(map(quote, users))}}})" if users else "true"


def confine(slot: ClassAd, users: Sequence[str]) -> None:
    """Restrict the slot to these users' jobs.

    The slot's own Requirements moves to another attribute, so that its text cannot cancel the restriction.
    """
    own = slot.get("Requirements")
    if own is not None and own is not False:
        slot[_OWN_REQUIREMENTS] = own
        slot["Requirements"] = Expr(f"{user_clause(users, 'TARGET')} && MY.{_OWN_REQUIREMENTS}")
