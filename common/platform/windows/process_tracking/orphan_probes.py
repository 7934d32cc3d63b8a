"""Probes that could outlive a startd that was killed."""

from pybatchd.common.platform.job_objects import take_descendants_with_us
from pybatchd.common.pool.home import Home


def probe_variables(home: Home) -> dict[str, str]:
    """Probes need no mark, since from here on they end with us."""
    take_descendants_with_us()
    return {}


def kill_orphan_probes(home: Home) -> None:
    """Windows has killed them."""
