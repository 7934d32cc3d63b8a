"""One name for each Windows account, however it is spelt. It calls nothing of Windows."""

from __future__ import annotations

import re
from typing import NamedTuple

# Every elevated process goes by this name. Only such a process may run the service's pool.
SUPERUSER = "root"
_POOLS_OWN = re.compile(r"pybatchd(-\d+)?")


class Domains(NamedTuple):
    """The names of this host and of its domain, in lower case."""

    computer: str
    # Empty if the host has joined none.
    joined: str


def name_for(domain: str, name: str, domains: Domains) -> str:
    """Return our name for an account, such as `ann`, `other+ann` or `ann=lee`.

    Windows allows neither sign in a name, so no two can collide.
    """
    domain, name = domain.lower(), name.lower()
    is_short = domain == _usual_domain(name, domains) and name != SUPERUSER and "@" not in name
    return (name if is_short else f"{domain}+{name}").replace(" ", "=")


def windows_name(spelling: str, domains: Domains) -> str:
    r"""Return the name to ask Windows for, given ours, `DOMAIN\name`, `.\name` or `name@dns.domain`."""
    domain, _, name = spelling.lower().replace("=", " ").replace("+", "\\").rpartition("\\")
    if not domain and "@" in name:
        return name
    return f"{domains.computer if domain == '.' else domain or _usual_domain(name, domains)}\\{name}"


def is_pools_own(name: str) -> bool:
    return bool(_POOLS_OWN.fullmatch(name))


def is_a_persons(name: str, sid: str) -> bool:
    """Return whether the account is neither built in, nor a computer's or a service's."""
    is_in_a_domain = sid.startswith("S-1-5-21-") and int(sid.rpartition("-")[2]) >= 1000
    is_in_the_cloud = sid.startswith("S-1-12-1-")
    return (is_in_a_domain or is_in_the_cloud) and not (name.endswith("$") or is_pools_own(name))


def _usual_domain(name: str, domains: Domains) -> str:
    # The pool's accounts keep their names when the host joins a domain.
    return domains.computer if is_pools_own(name) else domains.joined or domains.computer
