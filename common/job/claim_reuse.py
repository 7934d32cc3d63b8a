"""Decides whether a claim that was made for one job may be reused for another."""

from collections.abc import Mapping

_SMALLEST_MEMORY_MB = 128


def wastes_slot(request: Mapping[str, float], resources: Mapping[str, float]) -> bool:
    """Whether a dynamic slot is too large for the request, and should be returned to the machine."""
    uses_most_memory = 2 * max(request["Memory"], _SMALLEST_MEMORY_MB) > resources["Memory"]
    counted = (name for name in request if name not in ("Memory", "Disk"))
    return not uses_most_memory or any(request[name] != resources[name] for name in counted)
