"""A job's container: all of its processes, which are measured, frozen and killed together.

Every container follows its job's process tree. Where we may create cgroups, it has one as well.
"""

import contextlib
import os

from pybatchd.common.platform.cleanups import carry_out_promised
from pybatchd.common.platform.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.pool.home import Home


def clear_leftover_jobs(home: Home) -> None:
    """Kill what a dead starter left of this pool's jobs, and remove their cgroups, containers and sandboxes.

    Call it only while no other process is the pool's starter.
    """
    RecoveryRecords(home).kill_leftovers()
    carry_out_promised(home, os.geteuid())
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(home.execute_folder):
            remove_tree(os.path.join(home.execute_folder, name))
