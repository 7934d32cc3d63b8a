"""Borrowing in a system pool, with real accounts on both the pool and a real Slurm."""

import re

import pytest

from support.slurm import QUICK_POOL, configure_slurm, why_no_real_slurm
from support.waiting import wait_until

pytestmark = pytest.mark.slow
IN_SLURM = "export SLURM_CONF=/tmp/slurm/slurm.conf;"
ADD = f"{IN_SLURM} pyoverflow add slurm --time-limit 1h -- -c 2 --mem=500M"


def test_a_listed_user_borrows_slurm_nodes_for_her_own_jobs_and_others_cannot_read_her_token(
    machine, start_service
):
    if reason := why_no_real_slurm():
        pytest.skip(reason)
    configure_slurm(machine.path("/tmp/slurm"), "/tmp/slurm")
    machine.run("ip address add 127.0.0.2/8 dev lo")
    machine.run(f"{IN_SLURM} slurmctld && slurmd -N node || ! cat /tmp/slurm/*.log")
    wait_until(lambda: machine.run(f"{IN_SLURM} sinfo -h -o %T", status=None) == "idle", "Slurm to start")
    start_service(f"{QUICK_POOL}\nOVERFLOW_BORROWERS = ann\nOVERFLOW_INTERVAL = 0.5")
    assert "Root opens it" in machine.run(ADD, "ann", status=1)
    machine.run("pymaster invite")
    assert "OVERFLOW_BORROWERS" in machine.run(ADD, "ben", status=1)

    machine.run(ADD, "ann")
    bens = machine.submit("ben", "true")
    anns = machine.submit("ann", "id -un; echo $SLURM_JOB_ID", "output = out")
    assert machine.wait_for_history(anns) == "0"
    account, slurm_id = machine.read("/home/ann/out").split()
    assert account == "ann"
    assert machine.run(f"pyq {bens} -af NumJobStarts", "ben") == "0"

    show_script = f"{IN_SLURM} scontrol write batch_script {slurm_id} -"
    token = re.search(r"execute\.([\w-]{40,})", machine.run(show_script, "ann"))[1]
    public = f"{show_script} || :; scontrol show job {slurm_id}; pyq -allusers -l; cat /proc/*/cmdline || :"
    assert token not in machine.run(f"{public}; grep -rsh execute /tmp/slurm /tmp/pybatchd-* || :", "ben")

    assert "belongs to ann" in machine.run("pyoverflow remove 1", "ben", status=1)
    assert "Nothing is borrowed" in machine.run("pyoverflow remove --all", "ben")
    assert "Removed borrowing 1" in machine.run("pyoverflow remove --all", "ann")
