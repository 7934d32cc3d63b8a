"""A job's container: a Job Object, whose processes are measured, frozen and killed together."""

import contextlib
import os

from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.pool.home import Home


def clear_leftover_jobs(home: Home) -> None:
    """Remove the sandboxes that a dead starter left. Windows has killed its jobs."""
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(home.execute_folder):
            remove_tree(os.path.join(home.execute_folder, name))
