"""Whether a claim that was made for one job is a good place for another."""

from collections.abc import Mapping

_SMALLEST_MEMORY_MB = 128


def wastes_slot(request: Mapping[str, float], resources: Mapping[str, float]) -> bool:
    """A dynamic slot that was carved for a larger job should go back to the machine."""
    is_snug_in_memory = 2 * max(request["Memory"], _SMALLEST_MEMORY_MB) > resources["Memory"]
    counted = (name for name in request if name not in ("Memory", "Disk"))
    return not is_snug_in_memory or any(request[name] != resources[name] for name in counted)
