"""Removes what an owner's jobs have left. Root starts it under their account, so that links do no harm."""

import sys

from pybatchd.common.platform.process_tracking import clear_leftover_jobs
from pybatchd.common.platform.shared_folders import remove_own_shared_files
from pybatchd.common.pool.home import daemon_home

if __name__ == "__main__":
    clear_leftover_jobs(daemon_home())
    if "--lent" in sys.argv:
        remove_own_shared_files()
