"""Serves a dashboard of one's own, and manages logins to the pool's dashboard service."""

from __future__ import annotations

import sys
from urllib.parse import quote

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import LOOPBACK
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.logins import (
    DashboardSite,
    ListLogins,
    LocateDashboard,
    LoginRow,
    NewLink,
    RevokeLogins,
)
from pybatchd.rpc.connect import Login, Target, connect, connect_to_logins
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import aligned, printable, show_date
from pybatchd.terminal.target import TARGET_FLAGS, target_from

USUAL_PORT = 9680
_SERVING_FLAGS = [
    Flag("port", f"listen on this port; by default {USUAL_PORT}, or a free one if that is taken", "N"),
    Flag("token-file", "keep the token in this file, so that it outlives a restart", "FILE"),
    Flag("metrics-token-file", "keep a second token, for /metrics alone, in this file", "FILE"),
]
COMMAND = Command(
    "pyweb",
    "[options] [login | logins | logout [ID|USER]... | certificate]",
    "Serve the pool's dashboard and Prometheus metrics on loopback, until interrupted.\n"
    "The verbs are for the pool's dashboard service. `login` prints a link that logs you in, once.\n"
    "`logins` lists your logins, and `logout` revokes them; the administrator can name any user's.\n"
    "`certificate` prints the certificate that a browser needs to trust it.",
    "pyweb\npyweb -port 9680 -metrics-token-file metrics.token\npyweb login",
    [*_SERVING_FLAGS, *TARGET_FLAGS],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    target = target_from(arguments)
    if not arguments.words:
        _serve(arguments, target)
        return 0
    for flag in (each for each in _SERVING_FLAGS if arguments.has(each.name)):
        raise UserError(f"-{flag.name} is only for serving a dashboard.", "Leave it out.")
    match arguments.words:
        case ["login"]:
            _print_link(target)
        case ["logins"]:
            with connect_to_logins(target) as keeper:
                _print_logins(keeper.ask(ListLogins()).logins)
        case ["logout", *names]:
            _log_out(target, names)
        case ["certificate"]:
            if not (authority := _locate(target).authority):
                raise UserError("the dashboard does not use a certificate that the pool has signed.")
            print(authority, end="")
        case _:
            remedy = "The verbs are login, logins, logout and certificate."
            raise UserError(f'"{" ".join(arguments.words)}" is not expected.', remedy)
    return 0


def _serve(arguments: Arguments, target: Target) -> None:
    from pybatchd.common.pool.dashboard_settings import require_web_extra

    port = arguments.integer("port")
    if port is not None and port > 65535:
        raise UserError(f"-port needs a number up to 65535, not {port}.")
    require_web_extra()
    from pybatchd.web.server import listen, serve_own
    from pybatchd.web.tokens import choose_tokens

    tokens = choose_tokens(arguments.value("token-file"), arguments.value("metrics-token-file"))
    serve_own(target, tokens, listen(LOOPBACK, [USUAL_PORT, 0] if port is None else [port], "-port"))


def _locate(target: Target) -> DashboardSite:
    with connect(target, "collector") as collector:
        return collector.ask(LocateDashboard())


def _print_link(target: Target) -> None:
    site, membership = _locate(target), read_membership(target.home)
    with connect_to_logins(target) as keeper:
        link = keeper.ask(NewLink())
    is_central = membership is None or keeper.name == membership.central_name
    token = Login(link.secret, "" if is_central else keeper.name).token
    print(f"{site.url}?login={quote(token, safe='@')}", flush=True)
    print(
        f"The link works once, until {show_date(link.expires_at)}. Whoever opens it acts as you.",
        file=sys.stderr,
    )
    if site.fingerprint:
        print(f"If your browser asks, the certificate's SHA-256 is {site.fingerprint}.", file=sys.stderr)


def _print_logins(logins: list[LoginRow]) -> None:
    rows = [
        [
            each.id,
            printable(each.account),
            "logged in" if each.is_used else "link not opened",
            show_date(each.created_at),
            show_date(each.expires_at),
        ]
        for each in logins
    ]
    print("\n".join(aligned([["ID", "USER", "STATE", "SINCE", "EXPIRES"], *rows])) if rows else "No logins.")


def _log_out(target: Target, names: list[str]) -> None:
    with connect_to_logins(target) as keeper:
        revoked = keeper.ask(RevokeLogins(names)).logins
    print(f"Revoked {len(revoked)} login{'s' * (len(revoked) != 1)}.")
    for name in (each for each in names if not any(each in (row.id, row.account) for row in revoked)):
        remedy = "`pyweb logins` lists those of this host. Only its administrator can revoke another user's."
        raise UserError(f'no login that you may revoke has the id or the user "{name}".', remedy)
