"""pymaster's verbs for a pool of many hosts: invite, join, rejoin, hosts, revoke and forget."""

from __future__ import annotations

import json
import os
import sys
import time
from functools import partial

from pybatchd.common import textfile
from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.config import load_config
from pybatchd.common.platform.account import account_name, is_superuser
from pybatchd.common.pool.control.desktop import reads_idle_time
from pybatchd.common.pool.control.owners import refuse_super_users
from pybatchd.common.pool.home import Address, Home, find_home, personal_home
from pybatchd.common.pool.security import tokens
from pybatchd.common.pool.security.consent import check_consent
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.members import Invite, ListMembers, Revoke
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts import pool_control
from pybatchd.hosts.fleet import connect_to_registrar, find_host
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import aligned, printable

INVITE = Command(
    "pymaster invite",
    "[--role execute | submit | workstation] [--user NAME] [--accounts shared | separate] [--uses N] "
    "[--expires TIME] [--domain DOMAIN] [--may-act-as-me] [--replace HOST]",
    "Open the running pool on NETWORK_INTERFACE, and print the command that lets another host join it.",
    "pymaster invite --accounts shared --uses 10\npymaster invite --role workstation --user ann,ben\n"
    "pymaster invite --user ann --may-act-as-me",
    [
        Flag("role", "execute (the default) runs jobs, submit keeps a queue, workstation does both", "ROLE"),
        Flag("user", "a remote user, who submits to the pool's schedds; or a workstation's users", "NAME"),
        Flag(
            "accounts",
            "for the whole pool: shared if a login name is one person on every host, or separate",
            "CHOICE",
        ),
        Flag("uses", "how many may join with the token (1)", "N"),
        Flag("expires", "how long the token lasts: seconds, or such as 10m, 2h, 7d (1h)", "TIME"),
        Flag("domain", "the host's UID_DOMAIN, the only one whose users it may vouch for", "DOMAIN"),
        Flag("may-act-as-me", "in a personal pool: agree that the newcomer's jobs run under your account"),
        Flag(
            "replace",
            "the newcomer takes this host's name, role, domain and users, and the old key is revoked",
            "HOST",
            excludes=("role", "uses", "domain"),
        ),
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
REJOIN = Command(
    "pymaster rejoin",
    "ADDRESS",
    "Point this host at its pool's central host, after that has moved or been restored. No token is needed.",
    "pymaster rejoin central2.example.org\npymaster rejoin 192.0.2.7:9618",
)
HOSTS = Command(
    "pymaster hosts",
    "[--json]",
    "List the pool's hosts and remote users, with each host's version, last contact and health.",
    "pymaster hosts",
    [Flag("json", "print an array with an object for each")],
)
REVOKE = Command(
    "pymaster revoke",
    "[--token] NAME",
    "Cut a host or a remote user off, at once and for good. Other hosts can still use its token.",
    "pymaster revoke lab7\npymaster revoke ann",
    [Flag("token", "also withdraw the token that it joined with")],
)
FORGET = Command(
    "pymaster forget",
    "NAME",
    "Take a dead or revoked host off the list. Its key is revoked, its jobs run again, and its name is free.",
    "pymaster forget lab7",
)
_COLUMNS = ("name", "role", "state", "address", "domain", "expires", "version", "contact", "config", "health")


def _invite(arguments: Arguments) -> int:
    from pybatchd.hosts.account_sharing import choose_accounts, read_choice
    from pybatchd.hosts.joining import open_pool, start_tls_listeners

    _take_words(arguments, 0, "Choose the role with --role.")
    host_role, home = _invited_role(arguments), find_home()
    is_shared = read_choice(arguments.value("accounts"))
    replaced = find_host(home, arguments.value("replace") or "") if arguments.has("replace") else None
    if replaced:
        if replaced.role == HostRole.CENTRAL or replaced.is_guest:
            remedy = "`pymaster restore` replaces a central host."
            raise UserError(f"{replaced.name} cannot be replaced with a token.", remedy)
        host_role = HostRole(replaced.role)
    users = _invited_users(arguments, home, host_role, replaced.users if replaced else "")
    uses = arguments.integer("uses", least=1) or 1
    lifetime_s = parse_duration_flag(arguments.value("expires") or "1h", "expires")
    # The registrar checks this too, but only after the pool has been opened.
    check_consent(home, host_role, arguments.has("may-act-as-me"))
    if host_role is HostRole.WORKSTATION:
        refuse_super_users(home, load_config(home.path, "SCHEDD"), users)
    is_first = read_membership(home) is None
    membership, secret = open_pool(home), os.urandom(tokens.SECRET_BYTES)
    with connect_to_registrar(home) as registrar:
        trust = (
            choose_accounts(home, is_shared) if is_shared is not None or (is_first and home.is_system) else ""
        )
        invited = registrar.ask(
            Invite(
                host_role=host_role,
                secret_hash=tokens.hash_of(secret),
                uses=uses,
                lifetime_s=lifetime_s,
                domain=arguments.value("domain") or "",
                replaces=replaced.name if replaced else "",
                account=users[0] if host_role is HostRole.USER else "",
                users=" ".join(users) if host_role is HostRole.WORKSTATION else "",
                may_act_as_owner=arguments.has("may-act-as-me"),
            )
        )
    start_tls_listeners(home)
    addresses = [Address.parse(text) for text in invited.addresses]
    token = tokens.JoinToken(host_role.value, tokens.pin_of(membership.authority), secret, addresses)
    until = _date(time.time() + lifetime_s)
    times = "once" if uses == 1 else f"{uses} times"
    print(f"The pool is open at {', '.join(address.as_typed for address in addresses)}.")
    if trust:
        print(trust)
    if host_role is HostRole.WORKSTATION:
        print(
            f"Whoever is root on the workstation can act in the pool as {', '.join(users)}, and nobody else."
        )
    name = f" as {replaced.name}" if replaced else ""
    print(f"This lets {host_role.in_words} join{name}, {times}, until {until}. Keep it secret:")
    print(f"pymaster join {token.as_text()}")
    return 0


def _invited_role(arguments: Arguments) -> HostRole:
    role = (arguments.value("role") or ("user" if arguments.has("user") else "execute")).lower()
    if role not in ("execute", "submit", "workstation", "user"):
        remedy = "Give --role execute, --role submit, --role workstation or --user NAME."
        raise UserError(f'"{role}" is not a role.', remedy)
    return HostRole(role)


def _invited_users(arguments: Arguments, home: Home, role: HostRole, earlier: str) -> list[str]:
    """Return a workstation's users, or the one remote user. `earlier` has those of a host to be replaced."""
    users = " ".join(arguments.values("user")).replace(",", " ").split()
    if role is not HostRole.WORKSTATION:
        if len(users) != (role is HostRole.USER) or (users and arguments.has("domain")):
            raise UserError("a remote user is invited with --user NAME, and no other role or domain.")
        return users
    if arguments.has("domain"):
        raise UserError("a workstation always has the central host's UID_DOMAIN.", "Leave out --domain.")
    if not (users or earlier or not home.is_system):
        raise UserError("a workstation needs its users.", "Name them, as in --user ann,ben.")
    return users or earlier.split() or [account_name()]


def _join(arguments: Arguments) -> int:
    from pybatchd.hosts.joining import join_pool, start_as_member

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
    start_as_member(home, membership)
    print(
        f"Joined the pool of {membership.central_name} as {membership.name}, {membership.host_role.in_words}."
    )
    if membership.host_role.is_execute_host and not home.is_system:
        print("The jobs of every user of that pool run here under your account.", file=sys.stderr)
    if membership.host_role is HostRole.WORKSTATION and not reads_idle_time(load_config(home.path, "STARTD")):
        print("Jobs run here at any time. With `use POLICY : Desktop` they yield to the person at the desk.")
    return 0


def _rejoin(arguments: Arguments) -> int:
    from pybatchd.hosts.joining import rejoin_pool, start_as_member

    (place,) = _take_words(arguments, 1, "Give the central host's name or address.")
    # A remote user's folder runs no daemon, so beside a system pool it is not the one that commands find.
    home = personal_home() if not is_superuser() and read_membership(personal_home()) else find_home()
    membership = rejoin_pool(home, place)
    start_as_member(home, membership)
    print(f"Rejoined the pool of {membership.central_name} at {place}, as {membership.name}.")
    return 0


def _hosts(arguments: Arguments) -> int:
    _take_words(arguments, 0, "It lists all hosts.")
    with connect_to_registrar(find_home()) as registrar:
        listing = registrar.ask(ListMembers())
    for warning in listing.warnings:
        warn(Notice(warning))
    if arguments.has("json"):
        print(json.dumps([vars(member) for member in listing.members], indent=2))
        return 0
    rows = [[column.upper() for column in _COLUMNS]]
    for member in listing.members:
        cells = {**vars(member), "expires": "" if member.state == "revoked" else _date(member.expires_at)}
        cells["contact"] = _ago(member.last_contact)
        if member.users:
            cells["domain"] = f"{member.users.replace(' ', ',')}@{member.domain}"
        rows.append([printable(cells[column]) or "-" for column in _COLUMNS])
    print(*aligned(rows), sep="\n")
    return 0


def _revoke(arguments: Arguments, *, forgets: bool = False) -> int:
    (name,) = _take_words(arguments, 1, "Name one host or user. `pymaster hosts` lists them.")
    with connect_to_registrar(find_home()) as registrar:
        revoked = registrar.ask(Revoke(name, arguments.has("token"), forgets))
    print(f"{'Forgot' if forgets else 'Revoked'} {', '.join(revoked.names)}.")
    if revoked.open_uses and not forgets:
        problem = f"whoever has its token can still join under another name ({revoked.open_uses} uses left)."
        warn(Notice(problem, f"`pymaster revoke --token {name}` withdraws it."))
    for host in revoked.unaware:
        warn(
            Notice(f"the submit host {host} has not confirmed it.", "It learns of it when it next connects.")
        )
    return 0


def _take_words(arguments: Arguments, count: int, remedy: str) -> list[str]:
    """Return exactly `count` words. The error does not show an extra word, because it may be a token."""
    if len(arguments.words) != count:
        raise UserError(f"it takes {'one argument' if count else 'only options'}.", remedy)
    return arguments.words


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _ago(seconds: float) -> str:
    if not seconds:
        return ""
    age_s = max(time.time() - seconds, 0)
    for unit, size_s in (("d", 86400), ("h", 3600), ("m", 60)):
        if age_s >= 2 * size_s:
            return f"{age_s // size_s:.0f}{unit} ago"
    return f"{age_s:.0f}s ago"


VERBS = {
    "invite": (INVITE, _invite),
    "join": (JOIN, _join),
    "hosts": (HOSTS, _hosts),
    "rejoin": (REJOIN, _rejoin),
    "revoke": (REVOKE, _revoke),
    "forget": (FORGET, partial(_revoke, forgets=True)),
}
