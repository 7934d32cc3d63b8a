"""A system pool's new master finds a starter that an installation with another protocol left."""

import json

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
# A run holds the lock for as long as any of its processes lives.
EXCLUSIVE = """
    exec 9> lock
    if flock -n 9; then echo started; else echo overlapped; fi >> story
    until [ -e go ]; do sleep 0.05; done
"""


def test_the_jobs_of_a_starter_with_an_older_protocol_are_killed_before_they_run_again(
    machine, start_service
):
    start_service()
    job = machine.submit("ann", EXCLUSIVE, "should_transfer_files = NO")
    machine.wait_for_text("/home/ann/story")
    starter = machine.daemons()["starter", "ann"]
    for record in machine.path("/var/lib/pybatchd/run").rglob("*.launched"):
        # The release with protocol 1 recorded only the process.
        record.write_text(json.dumps(json.loads(record.read_bytes())[:2]), encoding="utf-8")

    assert "another version" in machine.run("pymaster restart")
    assert machine.account_of(starter) == ""
    assert "outdated_daemons_killed" in machine.read("/var/log/pybatchd/master.log")
    wait_until(lambda: len(machine.read("/home/ann/story").split()) == 2, "the job to start again")
    machine.run("touch go", "ann")
    assert machine.wait_for_history(job, "ExitCode NumJobStarts", "ann") == "0 2"
    assert machine.read("/home/ann/story").split() == ["started", "started"]
