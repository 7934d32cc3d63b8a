"""Logins to the dashboard service.

A user asks a daemon that knows who is calling for a link. That daemon's host keeps the login, and from then
on its daemons take a Hello that shows the login's secret as coming from that user. So the dashboard decides
no rights, and can act only for users who are logged in. The caller connects with `Hello.to = "logins"`.
"""

from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

LINK_LIFETIME_S = 300

_KEEPERS = (Role.COLLECTOR, Role.SCHEDD)
_FROM_USER = [Route(Role.CLIENT, keeper, Right.USER) for keeper in _KEEPERS]
_WITH_SECRET = [Route(Role.CLIENT, keeper, Right.READ) for keeper in _KEEPERS]
_REPLY = [Route(keeper, Role.CLIENT, Right.DAEMON) for keeper in _KEEPERS]


class LoginSecret(Message, routes=_REPLY):
    """The secret of a link, or of the login that a link has begun."""

    secret: str
    # In seconds since the epoch, as are all times here.
    expires_at: float


class NewLink(Request[LoginSecret], routes=_FROM_USER):
    pass


class UseLink(Request[LoginSecret], routes=_WITH_SECRET):
    """Trades a link's secret for a login's. It works once."""

    secret: str


class LoginRow(Record):
    id: str
    account: str
    is_administrator: bool
    created_at: float
    expires_at: float
    # If false, this is a link that has not been opened.
    is_used: bool


class Logins(Message, routes=_REPLY):
    logins: list[LoginRow]


class CheckLogin(Request[Logins], routes=_WITH_SECRET):
    """Asks for the one login that this secret opens."""

    secret: str
    # If true, the login ends.
    logs_out: bool = False


class ListLogins(Request[Logins], routes=_FROM_USER):
    """Asks for the caller's logins, or everybody's for the administrator."""


class RevokeLogins(Request[Logins], routes=_FROM_USER):
    """Ends some of those that ListLogins gives, and returns them. By default they are the caller's own."""

    # Login ids and account names.
    names: list[str]


class DashboardSite(Message, routes=[Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON)]):
    url: str
    # The SHA-256 of a certificate that the pool has signed, and the signer's in PEM. Otherwise empty.
    fingerprint: str = ""
    authority: str = ""


class LocateDashboard(Request[DashboardSite], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.READ)]):
    pass
