"""Proving an account over loopback, which does not say who is calling.

The caller makes an empty file in the pool's folder, named after a fresh nonce and the two ports of this
very connection, so that a relayed nonce is worthless. The daemon reads the file's owner and deletes the
file. That in turn shows the caller that it reached the pool, and not a stranger on a stale port.

In a system pool, accounts could move each other's files about, so there both ends ask the kernel instead.
"""

from __future__ import annotations

import os
import socket
from pathlib import Path

from pybatchd.common.home import Home
from pybatchd.common.platform.account import account_name, file_owner
from pybatchd.common.platform.socket_owner import peer_uid

_NONCE_BYTES = 16


class Proof:
    """The caller's side. Use it as a context manager around the greeting."""

    def __init__(self, home: Home, connection: socket.socket, daemon: str = "schedd") -> None:
        """`daemon` is the name that was dialled. It only matters for workers, whose accounts differ."""
        self._home, self._connection, self._daemon = home, connection, daemon
        self._uses_file = not home.is_system
        self.nonce = os.urandom(_NONCE_BYTES).hex()
        self._path = _proof_file(home, self.nonce, connection.getsockname(), connection.getpeername())

    def __enter__(self) -> Proof:
        if self._uses_file:
            self._path.touch(mode=0o600, exist_ok=False)
        return self

    def __exit__(self, *_: object) -> None:
        if self._uses_file:
            self._path.unlink(missing_ok=True)

    def was_taken(self) -> bool:
        if self._uses_file:
            return not self._path.exists()
        account = _peer_account(self._connection)
        return account is not None and account == self._home.account_of(self._daemon)


def take_proof(home: Home, connection: socket.socket, nonce: str) -> str | None:
    """The account that is calling, or None if it has not shown one."""
    if home.is_system:
        return _peer_account(connection)
    if len(nonce) != 2 * _NONCE_BYTES or not (nonce.isascii() and nonce.isalnum()):
        return None
    try:
        path = _proof_file(home, nonce, connection.getpeername(), connection.getsockname())
        account = file_owner(path)
        path.unlink()
    except OSError:
        return None
    return account


def _peer_account(connection: socket.socket) -> str | None:
    uid = peer_uid(connection)
    return None if uid is None else account_name(uid)


def _proof_file(home: Home, nonce: str, caller: tuple[str, int], daemon: tuple[str, int]) -> Path:
    return home.proof_folder / f"{nonce}-{caller[0]}-{caller[1]}-{daemon[0]}-{daemon[1]}"
