"""Probes that could outlive a startd that was killed."""

from pybatchd.common.platform.pool_folders import PoolFolders
from pybatchd.common.platform.windows.api.job_objects import take_descendants_with_us


def probe_variables(home: PoolFolders) -> dict[str, str]:
    """Make probes end with this process. They need no mark then, so return no variables."""
    take_descendants_with_us()
    return {}


def kill_orphan_probes(home: PoolFolders) -> None:
    """Do nothing, because Windows has killed them."""
