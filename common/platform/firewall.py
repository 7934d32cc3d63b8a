"""The host's firewall. On Linux that is left to the administrator."""

from collections.abc import Sequence


def set_open_ports(ports: Sequence[str]) -> None:
    """Each is a TCP port, or a range such as 20000-31999."""
