"""Asking the kernel whose socket is at the other end of a loopback connection."""

import socket
import struct
import sys

from pybatchd.common.platform.linux.accounts.account import account_name

_Endpoint = tuple[str, int]
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_FLAG = 1
_ESTABLISHED = 1
# These are FIN_WAIT1 and FIN_WAIT2, the states of a socket that has sent all it will.
_HALF_CLOSED = (4, 5)
_HEADER = struct.Struct("=IHHII")
# These are the state, uid and inode of struct inet_diag_msg.
_ANSWER = struct.Struct("=xB62xII")


class Introduction:
    """The caller's side of authentication, which lasts as long as the greeting. Linux needs no `label`."""

    def __init__(self, connection: socket.socket, label: str) -> None:
        self._connection = connection

    def close(self) -> None:
        """Do nothing, because there is nothing to release."""

    def answerer(self) -> str | None:
        """Return the daemon's account, once it has answered."""
        return caller_account(self._connection, "")


def caller_account(connection: socket.socket, label: str) -> str | None:
    """Return the caller's account, without waiting. The daemon calls this."""
    uid = peer_uid(connection)
    return None if uid is None else account_name(uid)


def peer_uid(connection: socket.socket, may_be_half_closed: bool = False) -> int | None:
    """Return the uid at the other end, or None unless a process holds it open.

    A closed socket shows as root's.
    """
    try:
        theirs, ours = connection.getpeername(), connection.getsockname()
        state, uid, inode = _ask_netlink(theirs, ours) or _search_table(theirs, ours)
    except OSError:
        return None
    is_open = state == _ESTABLISHED or (may_be_half_closed and state in _HALF_CLOSED)
    return uid if is_open and inode else None


def _ask_netlink(local: _Endpoint, remote: _Endpoint) -> tuple[int, int, int] | None:
    hosts = (socket.inet_aton(host) for host, _ in (local, remote))
    request = (
        struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, 1 << _ESTABLISHED)
        + struct.pack("!HH16s16s4x", local[1], remote[1], *hosts)
        + b"\xff" * 8
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.sendto(header + request, (0, 0))
            answer, (sender, _) = kernel.recvfrom(4096)
    except OSError:
        return None
    if sender or _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    return _ANSWER.unpack_from(answer, _HEADER.size)


def _search_table(local: _Endpoint, remote: _Endpoint) -> tuple[int, int, int]:
    """Search the kernel's whole table of sockets.

    This slow way is for a kernel without socket diagnostics.
    """
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (local, remote)
    ]
    with open("/proc/net/tcp", encoding="ascii") as table:
        for fields in map(str.split, table):
            if fields[1:3] == ends:
                return int(fields[3], 16), int(fields[7]), int(fields[9])
    return 0, 0, 0
