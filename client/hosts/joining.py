"""Making a folder the central host of a pool, or one of its members."""

from __future__ import annotations

import contextlib
import json
import os
import time

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import quote
from pybatchd.common.config import load_config
from pybatchd.common.config.load import HANDOUT_FILE
from pybatchd.common.platform.private_files import replace_durably
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from, take_snapshot
from pybatchd.common.pool.control.firewall import review_firewall
from pybatchd.common.pool.control.processes import live_daemons, prepare_home
from pybatchd.common.pool.home import Address, Home, NoPoolError
from pybatchd.common.pool.pool_domain import DOMAIN_MACRO
from pybatchd.common.pool.security import certificates
from pybatchd.common.pool.security.central_record import CentralRecord, read_central, save_central
from pybatchd.common.pool.security.membership import Membership, SecurityPaths, read_membership
from pybatchd.common.pool.security.storage import create_security_folder, save_membership, save_secret
from pybatchd.common.pool.security.tls import member_context, new_context, refuse_if_expired
from pybatchd.common.pool.security.tokens import JoinToken, pin_of
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.common.protocol.messages.members import Join, Joined, LocateCentral, ShowAuthority
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts import pool_control
from pybatchd.hosts.take_handout import try_handout
from pybatchd.rpc.connect import connect
from pybatchd.rpc.tls import call, remember_central
from pybatchd.terminal.cli import warn

ROLE_FILE = "99-joined.conf"
_TIMEOUT_S = 20.0
_LISTING_TIMEOUT_S = 15.0
_DAEMONS = {
    HostRole.EXECUTE: "MASTER STARTD",
    HostRole.SUBMIT: "MASTER SCHEDD",
    HostRole.WORKSTATION: "MASTER SCHEDD STARTD",
    HostRole.USER: "MASTER",
}
_NETWORK_SETTINGS = ("NETWORK_INTERFACE", "TCP_FORWARDING_HOST", "COLLECTOR_PORT", "SCHEDD_PORT")
_OTHER_FOLDER = "set PYBATCHD_HOME to a new folder"


def open_pool(home: Home) -> Membership:
    """Give a closed pool its keys. Each daemon starts its TLS listener when it is next called."""
    if membership := read_membership(home):
        return membership
    if not live_daemons(home):
        raise NoPoolError(home)
    if _has_unapplied_network_settings(home):
        try:
            pool_control.reconfigure_pool(home)
        except UserError as error:
            raise UserError(
                error.problem, f"{error.remedy} The pool stays closed.".strip(), error.where
            ) from None
    with connect(home, "collector") as collector:
        name = collector.name
    pool_control.take_turn(home)
    if membership := read_membership(home):
        return membership
    security_paths, authority_key = create_security_folder(home), certificates.new_key()
    save_secret(security_paths.authority_key, authority_key)
    save_secret(security_paths.key, certificates.new_key())
    save_secret(security_paths.roster, "{}")
    security_paths.revoked.unlink(missing_ok=True)
    membership = Membership(
        name, HostRole.CENTRAL, certificates.new_authority(authority_key, time.time()), name, []
    )
    save_central(home, CentralRecord(0, [], []))
    save_membership(home, membership)
    if problem := review_firewall(home):
        warn(Notice(problem, "Open the pool's ports yourself."))
    return membership


def start_tls_listeners(home: Home) -> None:
    """Call each daemon once, so that it notices that the pool has been opened."""
    for daemon in ("schedd", "startd", "negotiator"):
        if home.pid(daemon):
            connect(home, daemon).close()


def _has_unapplied_network_settings(home: Home) -> bool:
    """Return whether the files have new network settings.

    Opening the pool on the old ones could expose it where its owner has just said not to.
    """
    snapshot = read_snapshot(home)
    if snapshot is None:
        return False
    in_force = config_from(snapshot, home, "collector")
    written = load_config(home.path, "COLLECTOR", environment={**snapshot.variables, **os.environ})
    return any(in_force.text(name) != written.text(name) for name in _NETWORK_SETTINGS)


def join_pool(home: Home, token: JoinToken, name: str | None) -> Membership:
    """Join the token's pool. Everything that can fail on this host is tried before the token is spent."""
    earlier = read_membership(home)
    is_same_pool = earlier is not None and pin_of(earlier.authority) == token.pin
    if earlier and earlier.host_role is HostRole.CENTRAL:
        raise UserError(f"{home.path} is a central host.", f"To join from this machine, {_OTHER_FOLDER}.")
    if not (is_same_pool or home.is_system) and live_daemons(home):
        raise UserError(
            f"another pool is running in {home.path}.", f"Run `pymaster stop`, or {_OTHER_FOLDER}."
        )
    home.create()
    take_snapshot(home, {})
    security_paths, key = create_security_folder(home), certificates.new_key()
    authority, addresses = _find_pool(token)
    name = name or load_config(home.path).text("FULL_HOSTNAME") or "localhost"
    epoch = read_central(home, earlier).epoch if earlier and is_same_pool else 0
    with call("collector", addresses[:1], new_context(authority), _TIMEOUT_S, {}, epoch) as registrar:
        joined = registrar.ask(
            Join(
                secret=token.secret,
                request=certificates.signing_request(key),
                earlier_request=_earlier_request(security_paths) if is_same_pool else "",
                name=name,
            )
        )
    if not joined.keeps_key:
        save_secret(security_paths.key, key)
    if not is_same_pool:
        security_paths.revoked.unlink(missing_ok=True)
        (home.path / HANDOUT_FILE).unlink(missing_ok=True)
    save_secret(security_paths.certificate, joined.certificate)
    membership = Membership(joined.name, joined.host_role, authority, joined.central_name, addresses)
    _configure(home, security_paths, joined)
    remember_central(home, registrar, joined.central)
    save_membership(home, membership)
    if joined.host_role is not HostRole.USER and joined.name.lower() != name.lower():
        remedy = (
            f"To take the place of a host {name}, join with a token of `pymaster invite --replace {name}`."
        )
        warn(Notice(f"this host is named {joined.name} in the pool, and not {name}.", remedy))
    return membership


def rejoin_pool(home: Home, place: str) -> Membership:
    """Point this member at its pool's central host, which proves itself by its certificate."""
    membership, security_paths = read_membership(home), SecurityPaths(home)
    if membership is None or membership.host_role is HostRole.CENTRAL:
        raise UserError(f"{home.path} has not joined a pool.", "Run this on a host that has.")
    if home.is_system:
        prepare_home(home)
    central = read_central(home, membership)
    try:
        address = Address.parse_typed(place, (central.addresses or membership.addresses)[0].port)
    except ValueError as error:
        raise UserError(
            f"{error}.", "Give the central host's name or address, with or without a port."
        ) from None
    refuse_if_expired(membership, security_paths)
    context = member_context(membership, security_paths)
    with call("collector", [address], context, _TIMEOUT_S, {"to": "registrar"}, central.epoch) as registrar:
        remember_central(home, registrar, registrar.ask(LocateCentral()))
    return membership


def start_as_member(home: Home, membership: Membership) -> None:
    """Start or restart the daemons of a host. A remote user has none."""
    if membership.host_role is not HostRole.USER:
        pool_control.restart_pool(home)
        wait_until_listed(home, membership)


def wait_until_listed(home: Home, membership: Membership) -> None:
    """Wait until the collector lists this host. It has joined in any case, so a failure is only a warning."""
    deadline = time.monotonic() + _LISTING_TIMEOUT_S
    constraint = f"Machine == {quote(membership.name)}"
    trouble = UserError("the pool does not list this host yet.", "`pystatus -rejected` may say why.")
    try:
        with connect(home, "collector") as collector:
            cursor = ""
            while time.monotonic() < deadline:
                page = collector.ask(QueryAds(constraint=constraint, projection=["Name"], cursor=cursor))
                if page.ads:
                    return
                cursor = page.next or ""
                time.sleep(0.05)
    except UserError as error:
        trouble = error
    warn(Notice(trouble.problem, trouble.remedy))


def _find_pool(token: JoinToken) -> tuple[str, list[Address]]:
    """Return the pool's certificate, and its addresses, with one that works first."""
    failures = []
    for address in token.addresses:
        try:
            with call("collector", [address], new_context(None), _TIMEOUT_S, {}) as stranger:
                authority = stranger.ask(ShowAuthority()).certificate
        except UserError as error:
            failures.append(error)
            continue
        if pin_of(authority) == token.pin:
            return authority, [address, *(each for each in token.addresses if each != address)]
        problem = f"the pool at {address} is not the one that made this token."
        failures.append(UserError(problem, "The token was not sent. Ask for a new one."))
    raise failures[0]


def _earlier_request(security_paths: SecurityPaths) -> str:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return certificates.signing_request(security_paths.key.read_text("ascii"))
    return ""


def _configure(home: Home, security_paths: SecurityPaths, joined: Joined) -> None:
    name = joined.name.rpartition("@")[2]
    lines = [
        "# Written by `pymaster join`. The host's certificate holds it to these.",
        f"DAEMON_LIST = {_DAEMONS[joined.host_role]}",
        f"FULL_HOSTNAME = {name}",
        f"HOSTNAME = {name.partition('.')[0]}",
        *([f"WORKSTATION_USERS = {joined.users}"] if joined.users else []),
    ]
    if not all(line.isascii() and line.isprintable() and "$" not in line for line in (*lines, joined.domain)):
        raise UserError("the central host gave this host a name that cannot be used.")
    if joined.domain:
        usual = name if joined.host_role is HostRole.SUBMIT else joined.domain
        lines.append(f"UID_DOMAIN = {f'$({DOMAIN_MACRO}:{usual})' if joined.follows_pool else joined.domain}")
    replace_durably(home.config_folder / ROLE_FILE, "\n".join([*lines, ""]).encode(), is_public=True)
    save_secret(security_paths.offered_handout, json.dumps(joined.handout))
    if problem := try_handout(home, joined.handout, lambda: take_snapshot(home, {})):
        warn(Notice(f"the central host's config was refused: {problem}"))
