"""A guest is an execute host that joins for a while, and may run only some users' jobs."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.classad import ClassAd, Expr, quote

MAX_GUESTS_OF_A_PARTY = 500
MAX_USERS_OF_A_GUEST = 100
_OWN_REQUIREMENTS = "GuestRequirements"


def user_clause(users: Sequence[str], scope: str) -> str:
    """Whether the job in that scope, MY or TARGET, is one of theirs. No users stands for everybody."""
    return f"identicalMember({scope}.User, {{{', '.join(map(quote, users))}}})" if users else "true"


def confine(slot: ClassAd, users: Sequence[str]) -> None:
    """Make the slot suit no other user's job. Its own text stays apart, where it cannot undo the clause."""
    own = slot.get("Requirements")
    if own is not None and own is not False:
        slot[_OWN_REQUIREMENTS] = own
        slot["Requirements"] = Expr(f"{user_clause(users, 'TARGET')} && MY.{_OWN_REQUIREMENTS}")
