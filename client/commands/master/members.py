"""pymaster's verbs for a pool of many hosts: invite, join, hosts and revoke."""

from __future__ import annotations

import json
import os
import sys
import time

from pybatchd.common import textfile
from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform.account import is_superuser
from pybatchd.common.pool.home import Address, Home, find_home, personal_home
from pybatchd.common.pool.security import tokens
from pybatchd.common.pool.security.consent import check_consent
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.members import Invite, ListMembers, Revoke
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts import pool_control
from pybatchd.rpc.connect import Connection, connect
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import aligned, printable

INVITE = Command(
    "pymaster invite",
    "[--role execute | submit] [--user NAME] [--uses N] [--expires TIME] [--domain DOMAIN] [--may-act-as-me]",
    "Open the running pool on NETWORK_INTERFACE, and print the command that lets another host join it.",
    "pymaster invite --uses 10\npymaster invite --role submit --may-act-as-me\n"
    "pymaster invite --user ann --may-act-as-me",
    [
        Flag("role", "execute (the default) runs jobs, submit keeps a queue", "ROLE"),
        Flag("user", "invite this remote user, who submits to the pool's schedds", "NAME"),
        Flag("uses", "how many may join with the token (1)", "N"),
        Flag("expires", "how long the token lasts: seconds, or such as 10m, 2h, 7d (1h)", "TIME"),
        Flag("domain", "the host's UID_DOMAIN, the only one whose users it may vouch for", "DOMAIN"),
        Flag("may-act-as-me", "in a personal pool: agree that the newcomer's jobs run under your account"),
    ],
)
JOIN = Command(
    "pymaster join",
    "[--name NAME] TOKEN | -",
    "Make this folder a member of the pool that gave the token, and start it.\n"
    "With -, read the token from stdin.",
    "ssh central pymaster invite | pymaster join -",
    [Flag("name", "the host's name in the pool, by default FULL_HOSTNAME", "NAME")],
)
HOSTS = Command(
    "pymaster hosts",
    "[--json]",
    "List the pool's hosts and remote users.",
    "pymaster hosts",
    [Flag("json", "print an array with an object for each")],
)
REVOKE = Command(
    "pymaster revoke",
    "NAME",
    "Cut a host or a remote user off, at once and for good.",
    "pymaster revoke lab7\npymaster revoke ann",
)
_COLUMNS = ("name", "role", "state", "address", "domain", "expires", "config")


def _invite(arguments: Arguments) -> int:
    from pybatchd.hosts.joining import open_pool, start_tls_listeners

    _take_words(arguments, 0, "Choose the role with --role.")
    host_role, home = _invited_role(arguments), find_home()
    uses, lifetime_s = (
        arguments.integer("uses", least=1) or 1,
        parse_duration_flag(arguments.value("expires") or "1h", "expires"),
    )
    # The registrar checks this too, but only after the pool has been opened.
    check_consent(home, host_role, arguments.has("may-act-as-me"))
    membership, secret = open_pool(home), os.urandom(tokens.SECRET_BYTES)
    with _registrar(home) as registrar:
        invited = registrar.ask(
            Invite(
                host_role=host_role,
                secret_hash=tokens.hash_of(secret),
                uses=uses,
                lifetime_s=lifetime_s,
                domain=arguments.value("domain") or "",
                account=arguments.value("user") or "",
                may_act_as_owner=arguments.has("may-act-as-me"),
            )
        )
    start_tls_listeners(home)
    addresses = [Address.parse(text) for text in invited.addresses]
    token = tokens.JoinToken(host_role.value, tokens.pin_of(membership.authority), secret, addresses)
    until = _date(time.time() + lifetime_s)
    times = "once" if uses == 1 else f"{uses} times"
    print(f"The pool is open at {', '.join(f'{host}:{port}' for host, port in addresses)}.")
    print(f"This lets {host_role.in_words} join, {times}, until {until}. Keep it secret:")
    print(f"pymaster join {token.as_text()}")
    return 0


def _invited_role(arguments: Arguments) -> HostRole:
    has_user = arguments.has("user")
    role = (arguments.value("role") or ("user" if has_user else "execute")).lower()
    if role not in ("execute", "submit", "user"):
        raise UserError(f'"{role}" is not a role.', "Give --role execute, --role submit or --user NAME.")
    if (role == "user") != has_user or (has_user and arguments.has("domain")):
        raise UserError("a remote user is invited with --user NAME, and no other role or domain.")
    return HostRole(role)


def _join(arguments: Arguments) -> int:
    from pybatchd.hosts.joining import join_pool, wait_until_listed

    (text,) = _take_words(arguments, 1, "Give the token that `pymaster invite` printed, or - for stdin.")
    if text == "-":
        # The input may be the whole output of `pymaster invite`.
        text = "".join(textfile.decode(sys.stdin.buffer.read(4 * tokens.MAX_TOKEN_LENGTH)).split()[-1:])
    token = tokens.read_token(text)
    if token.role == HostRole.USER:
        # A remote user's folder runs no daemon, so it can serve every host that shares the home folder.
        home = find_home() if is_superuser() else personal_home()
    else:
        home = pool_control.home_to_start()
    membership = join_pool(home, token, arguments.value("name"))
    if membership.host_role is not HostRole.USER:
        pool_control.restart_pool(home)
        wait_until_listed(home, membership)
    print(
        f"Joined the pool of {membership.central_name} as {membership.name}, {membership.host_role.in_words}."
    )
    if membership.host_role is HostRole.EXECUTE and not home.is_system:
        print("The jobs of every user of that pool run here under your account.", file=sys.stderr)
    return 0


def _hosts(arguments: Arguments) -> int:
    _take_words(arguments, 0, "It lists all hosts.")
    with _registrar(find_home()) as registrar:
        listing = registrar.ask(ListMembers())
    for warning in listing.warnings:
        warn(Notice(warning))
    if arguments.has("json"):
        print(json.dumps([vars(member) for member in listing.members], indent=2))
        return 0
    rows = [[column.upper() for column in _COLUMNS]]
    for member in listing.members:
        cells = {**vars(member), "expires": "" if member.state == "revoked" else _date(member.expires_at)}
        rows.append([printable(cells[column]) or "-" for column in _COLUMNS])
    print(*aligned(rows), sep="\n")
    return 0


def _revoke(arguments: Arguments) -> int:
    (name,) = _take_words(arguments, 1, "Name one host or user. `pymaster hosts` lists them.")
    with _registrar(find_home()) as registrar:
        revoked = registrar.ask(Revoke(name))
    print(f"Revoked {', '.join(revoked.names)}.")
    for host in revoked.unaware:
        warn(
            Notice(f"the submit host {host} has not confirmed it.", "It learns of it when it next connects.")
        )
    return 0


def _registrar(home: Home) -> Connection:
    if read_membership(home) is None:
        raise UserError(f"the pool in {home.path} has no other hosts.", "`pymaster invite` opens it to them.")
    return connect(home, "registrar")


def _take_words(arguments: Arguments, count: int, remedy: str) -> list[str]:
    """Return exactly `count` words. The error does not show an extra word, because it may be a token."""
    if len(arguments.words) != count:
        raise UserError(f"it takes {'one argument' if count else 'only options'}.", remedy)
    return arguments.words


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


VERBS = {
    "invite": (INVITE, _invite),
    "join": (JOIN, _join),
    "hosts": (HOSTS, _hosts),
    "revoke": (REVOKE, _revoke),
}
