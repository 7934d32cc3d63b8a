"""The central host's own row in the list of hosts. A pool with no other host has it too."""

from __future__ import annotations

import time

from pybatchd import __version__
from pybatchd.common.pool.control.health import host_health
from pybatchd.common.protocol.messages.members import MemberRow
from pybatchd.daemons.runtime.net.endpoint import Endpoint


def own_row(endpoint: Endpoint) -> MemberRow:
    domain, health = endpoint.config.text("UID_DOMAIN") or "", host_health(endpoint.home)
    return MemberRow(
        endpoint.name, "central", "connected", "", domain, 0.0, "", __version__, time.time(), health
    )
