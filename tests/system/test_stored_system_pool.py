"""A stopped system pool of queue format 2 opens, whole. The fixture is never written again."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "stored" / "format-2" / "system"


def restore(machine):
    """Git keeps no owners, modes, links or empty folders, so `listing.txt` has them."""
    machine.run("pymaster install --no-start --pool-accounts 1")
    machine.run("rm -r /var/lib/pybatchd /var/log/pybatchd /etc/pybatchd")
    script = []
    for line in (STORED / "listing.txt").read_text(encoding="utf-8").splitlines():
        kind, owner, mode, path, *target = line.split()
        stored = STORED / path[1:]
        if kind == "l":
            script.append(f"ln -s {target[0]} {path}")
            continue
        if kind == "d":
            machine.path(path).mkdir()
        elif path.endswith(".sqlite"):
            with closing(sqlite3.connect(":memory:")) as queue:
                queue.executescript(stored.with_suffix(".sql").read_text(encoding="utf-8"))
                machine.path(path).write_bytes(queue.serialize())
        else:
            machine.path(path).write_bytes(stored.read_bytes() if stored.exists() else b"")
        script.append(f"chown {owner} {path}; chmod {mode} {path}")
    machine.run("\n".join(script))


def test_a_system_pool_of_format_2_runs_its_jobs_as_their_owners(machine):
    restore(machine)
    machine.configure("IsUpgraded = true\nSTARTD_ATTRS = IsUpgraded")

    machine.run("pymaster start")

    assert machine.wait_for_history(1, "Owner ExitCode") == "ben 3"
    assert "250" in machine.run("pyuserprio -allusers")
    machine.run("pyrelease 2; pywait log", "ben")
    assert machine.read("/home/ben/out") == "ben\n"
    assert machine.read("/home/ben/log").count("Job submitted") == 1
    # The spooled job is a grep for a word of its input.
    wait_until(lambda: machine.run("pyq 3 -af JobStatus ExitCode", "ann") == "4 0", "the spooled job")
