"""Reads -pool and -name, which choose a command's pool and schedd."""

from __future__ import annotations

import contextlib
import os

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import LOOPBACK, Home, NoPoolError, find_home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.roles import HostRole
from pybatchd.rpc.connect import Target, connect
from pybatchd.terminal.cli import Arguments, Flag

POOL_FLAG = Flag("pool", "the pool's central host, or the folder that joined the pool", "HOST[:PORT]|FOLDER")
TARGET_FLAGS = (Flag("name", "use this schedd in place of this host's", "SCHEDD"), POOL_FLAG)


def target_from(arguments: Arguments) -> Target:
    return Target(home_from(arguments), _value(arguments, "name"))


def _value(arguments: Arguments, flag: str) -> str:
    """Return the flag's value. An empty one, as from an unset shell variable, is refused."""
    if (value := arguments.value(flag)) == "":
        raise UserError(f"-{flag} is empty.", "Give it a value, or leave it out.")
    return value or ""


def home_from(arguments: Arguments) -> Home:
    return home_named(_value(arguments, "pool"))


def home_named(pool: str) -> Home:
    """Return the pool's folder. A pool admits only members, so -pool must lead to a folder with its key."""
    if pool and os.sep in pool:
        if not os.path.isdir(pool):
            raise UserError(f"-pool names {pool}, which is not a folder.", "Give a pool's folder or host.")
        return Home(pool)
    home = find_home()
    if pool and pool.strip("<>").lower() not in _names_of_pool(home):
        raise UserError(
            f"-pool names {pool}, and {home.path} does not belong to that pool.",
            "Join that pool with PYBATCHD_HOME naming a new folder, and give -pool that folder.",
        )
    return home


def _names_of_pool(home: Home) -> set[str]:
    membership = read_membership(home)
    if membership and membership.host_role is not HostRole.CENTRAL:
        hosts, addresses = {membership.central_name}, membership.addresses
    else:
        hosts = {"localhost", LOOPBACK}
        with contextlib.suppress(NoPoolError), connect(home, "collector") as collector:
            hosts.add(collector.name)
        addresses = [each for each in map(home.address, ("collector", "collector-tls")) if each]
    hosts |= {name.partition(".")[0] for name in hosts - {LOOPBACK}} | {each.host for each in addresses}
    ports = ["", *(f":{each.port}" for each in addresses)]
    return {host.lower() + port for host in hosts for port in ports}
