"""Shells in a system pool, with real accounts."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
CALL = "import socket; print(socket.create_connection(('127.0.0.1', 7001)).recv(9))"
SERVE = "import socket; s = socket.create_server(('127.0.0.1', 7000)); s.accept()[0].send(b'hello')"


def test_only_the_owner_and_super_users_get_in_and_they_have_the_jobs_account_and_cgroup(
    machine, start_service
):
    start_service()
    script = f'cat /proc/self/cgroup > /tmp/cgroup; python -c "{SERVE}"; sleep 600'
    job = machine.submit("ann", script, "getenv = true", "request_memory = 200")
    cgroup = machine.wait_for_text("/tmp/cgroup")
    assert "/job-" in cgroup
    for user in ("ann", "root"):
        assert (
            machine.run(f"pyssh_to_job -auto-retry {job} 'id -un; cat /proc/self/cgroup'", user)
            == f"ann\n{cgroup}"
        )
    assert "belongs to ann" in machine.run(f"pyssh_to_job {job} true", "ben", status=255)

    machine.run(f"pyssh_to_job -L 7001:7000 {job} > /tmp/forward 2>&1 &", "ann")
    machine.wait_for_text("/tmp/forward")
    wait_until(lambda: ":7000" in machine.run("ss -ltn"))
    assert [machine.run(f'python -c "{CALL}"', user) for user in ("ben", "ann")] == ["b''", "b'hello'"]
    assert machine.run("echo 'id -un' | pysubmit -interactive 2>/dev/null", "ben").splitlines()[-1] == "ben"
