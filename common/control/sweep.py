"""Removes what an owner's jobs have left. Root starts it under their account, so that links do no harm."""

import sys

from pybatchd.common.home import daemon_home
from pybatchd.common.platform.containers import clear_job_containers
from pybatchd.common.platform.shared_folders import remove_own_shared_files

if __name__ == "__main__":
    clear_job_containers(daemon_home())
    if "--lent" in sys.argv:
        remove_own_shared_files()
