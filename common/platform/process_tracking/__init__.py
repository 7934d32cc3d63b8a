"""Tracks each job's family: all of its processes, which are measured, frozen and killed together."""

import contextlib
import os
import sys

from pybatchd.common.platform.pool_folders import PoolFolders
from pybatchd.common.platform.user_files import remove_tree

if sys.platform == "linux":
    from pybatchd.common.platform.cleanups import carry_out_recorded
    from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords


def clear_leftover_jobs(home: PoolFolders) -> None:
    """Kill what a dead starter left of this pool's jobs, and remove their cgroups, containers and sandboxes.

    Call it only while no other process is the pool's starter.
    """
    # Windows kills the jobs together with their starter.
    if sys.platform == "linux":
        RecoveryRecords(home).kill_leftovers()
        carry_out_recorded(home, os.geteuid())
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(home.execute_folder):
            remove_tree(os.path.join(home.execute_folder, name))
