"""Each user of a system pool has a cache of their own, within the host's one limit."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_users_share_the_hosts_limit_and_a_cache_outlasts_the_idle_timeout(machine, start_service):
    start_service("INPUT_CACHE_MB = 5\nWORKER_IDLE_TIMEOUT = 0")
    machine.run("for name in a b; do head -c 2M /dev/urandom > /tmp/$name; chmod 644 /tmp/$name; done")

    def fetched_mb(user, name):
        lines = "should_transfer_files = YES", f"transfer_input_files = /tmp/{name}"
        cluster = machine.submit(user, f"cmp {name} /tmp/{name}", *lines)
        code, received = machine.wait_for_history(cluster, "ExitCode BytesSent").split()
        assert code == "0"
        return int(float(received)) // 2**20

    def cached():
        return machine.run("cd /var/lib/pybatchd/execute; stat -c %U */input-cache/*").split()

    assert [fetched_mb("ann", "a"), fetched_mb("ann", "b")] == [2, 2]
    wait_until(lambda: ("shadow", "ann") not in machine.daemons(), "the idle shadow to stop")
    assert [fetched_mb("ann", "a"), fetched_mb("ben", "a")] == [0, 2]
    wait_until(lambda: cached() == ["ann", "ben"], "ann's cache to make room for ben's")
    machine.run("chmod 600 /tmp/a")
    held = machine.submit(
        "ann", "true", "should_transfer_files = YES", 'transfer_input_files = $$(["/tmp/a"])'
    )
    wait_until(lambda: "Permission denied" in machine.run(f"pyq {held} -af HoldReason"))
