"""Noticing that the other end of a connection has vanished."""

import socket

# Windows gives up after this many unanswered probes.
_PROBES = 10


def keep_alive(connection: socket.socket, timeout_s: int) -> None:
    """Have the system break the connection once the other host has been silent for this long."""
    half_ms = max(timeout_s * 500, 1000)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.ioctl(socket.SIO_KEEPALIVE_VALS, (1, half_ms, half_ms // _PROBES))
