"""Noticing that the other end of a connection has vanished."""

import socket
import sys

# Windows always gives up after ten unanswered probes.
_PROBES = 10 if sys.platform == "win32" else 3


def keep_alive(connection: socket.socket, timeout_s: int) -> None:
    """Have the system break the connection once the other host has been silent for this long."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "win32":
        half_ms = max(timeout_s * 500, 1000)
        connection.ioctl(socket.SIO_KEEPALIVE_VALS, (1, half_ms, half_ms // _PROBES))
    else:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, max(timeout_s // 2, 1))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, max(timeout_s // (2 * _PROBES), 1))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _PROBES)
        # Probes pause while data is under way, so that case has a limit of its own.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_s * 1000)
