"""Which ports a system pool's host must accept connections on."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.firewall import set_open_ports
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from
from pybatchd.common.pool.control.processes import DASHBOARD
from pybatchd.common.pool.dashboard_settings import read_dashboard_settings
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.roles import HostRole

# These lie below the ports of outgoing connections, one of which might otherwise hold ours after a restart.
FREE_PORTS = range(20000, 32000)
_LISTENERS = {
    HostRole.CENTRAL: ("collector", "schedd"),
    HostRole.SUBMIT: ("schedd",),
    HostRole.WORKSTATION: ("schedd",),
}


def ports_to_open(home: Home) -> list[str]:
    """Return the ports to open.

    A closed pool or an execute host needs none, except for a dashboard. A daemon with no fixed port may
    choose any free one.
    """
    membership, snapshot = read_membership(home), read_snapshot(home)
    if snapshot is None:
        return []
    possible = _LISTENERS.get(membership.host_role, ()) if membership else ()
    listeners = [name for name in possible if name in snapshot.daemons]
    fixed = [config_from(snapshot, home, name).integer(f"{name.upper()}_PORT") for name in listeners]
    if DASHBOARD in snapshot.daemons:
        dashboard = read_dashboard_settings(config_from(snapshot, home, DASHBOARD))
        fixed += [] if dashboard.is_on_loopback else [dashboard.port]
    return sorted({str(port or f"{FREE_PORTS[0]}-{FREE_PORTS[-1]}") for port in fixed})


def review_firewall(home: Home) -> str:
    """Update the firewall. If that fails, return the reason, which need not stop the pool."""
    try:
        if home.is_system:
            set_open_ports(ports_to_open(home))
    except (OSError, UserError) as error:
        return str(error)
    return ""
