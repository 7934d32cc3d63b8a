"""What the host must offer: the checks, and the ports that a firewall must let through."""

import pytest

from pybatchd.common.pool.control.config_snapshot import save_snapshot
from pybatchd.common.pool.control.config_validation import take_snapshot
from pybatchd.common.pool.control.firewall import ports_to_open
from pybatchd.common.pool.security.membership import Membership
from pybatchd.common.pool.security.storage import save_membership
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts.checks.linux import run_host_checks


@pytest.mark.parametrize(
    ("host_role", "config", "ports"),
    [
        (None, "COLLECTOR_PORT = 9618", []),
        (HostRole.EXECUTE, "DAEMON_LIST = MASTER STARTD", []),
        (HostRole.SUBMIT, "DAEMON_LIST = MASTER SCHEDD\nSCHEDD_PORT = 9619", ["9619"]),
        (HostRole.CENTRAL, "COLLECTOR_PORT = 9618", ["20000-31999", "9618"]),
        (HostRole.CENTRAL, "DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR\nCOLLECTOR_PORT = 9618", ["9618"]),
    ],
)
def test_firewall_ports_are_opened_only_for_daemons_that_other_hosts_connect_to(
    pool, host_role, config, ports
):
    pool.configure(config)
    save_snapshot(pool.home, take_snapshot(pool.home, {})[0])
    if host_role:
        save_membership(pool.home, Membership("host", host_role, "", "central", []))
    assert ports_to_open(pool.home) == ports


def test_a_share_that_cannot_be_read_fails_its_check_with_a_remedy(pool):
    *_, there, missing = run_host_checks(pool.home, [str(pool.work), str(pool.work / "missing")])
    assert there.passed and not there.remedy
    assert not missing.passed and "Check the path" in missing.remedy
