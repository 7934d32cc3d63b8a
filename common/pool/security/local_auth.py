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

from pybatchd.common.platform.account import file_owner
from pybatchd.common.platform.socket_owner import Introduction, caller_account
from pybatchd.common.pool.home import Home

_NONCE_BYTES = 16


class AccountProof:
    """The caller's side. Use it as a context manager around the greeting."""

    def __init__(self, home: Home, connection: socket.socket, daemon: str = "schedd") -> None:
        """`daemon` is the name that was dialled. It only matters for workers, whose accounts differ."""
        self._home, self._connection, self._daemon = home, connection, daemon
        self._introduction: Introduction | None = None
        self.nonce = os.urandom(_NONCE_BYTES).hex()
        self._path = _proof_file(home, self.nonce, connection.getsockname(), connection.getpeername())

    def __enter__(self) -> AccountProof:
        if self._home.is_system:
            self._introduction = Introduction(self._connection, self._path.name)
        else:
            self._path.touch(mode=0o600, exist_ok=False)
        return self

    def __exit__(self, *_: object) -> None:
        if self._introduction:
            self._introduction.close()
        else:
            self._path.unlink(missing_ok=True)

    def was_taken(self) -> bool:
        if self._introduction is None:
            return not self._path.exists()
        account = self._introduction.answerer()
        return account is not None and account == self._home.account_of(self._daemon)


def take_proof(home: Home, connection: socket.socket, nonce: str) -> str | None:
    """The account that is calling, or None if it has not shown one."""
    is_plain = len(nonce) == 2 * _NONCE_BYTES and nonce.isascii() and nonce.isalnum()
    try:
        path = _proof_file(
            home, nonce if is_plain else "", connection.getpeername(), connection.getsockname()
        )
        if home.is_system:
            return caller_account(connection, path.name)
        if not is_plain:
            return None
        account = file_owner(path)
        path.unlink()
    except OSError:
        return None
    return account


def _proof_file(home: Home, nonce: str, caller: tuple[str, int], daemon: tuple[str, int]) -> Path:
    return home.proof_folder / f"{nonce}-{caller[0]}-{caller[1]}-{daemon[0]}-{daemon[1]}"
