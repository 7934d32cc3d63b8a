"""Proving an account over loopback, which does not say who is calling.

The caller makes an empty file in the pool's folder, named after a fresh nonce and the two ports of this
very connection, so that a relayed nonce is worthless. The daemon reads the file's owner and deletes the
file. That in turn shows the caller that it reached the pool, and not a stranger on a stale port.
"""

from __future__ import annotations

import os
import socket
from pathlib import Path

from pybatchd.common.home import Home
from pybatchd.common.platform.account import file_owner

_NONCE_BYTES = 16


class Proof:
    """The caller's side. Use it as a context manager around the greeting."""

    def __init__(self, home: Home, connection: socket.socket) -> None:
        self.nonce = os.urandom(_NONCE_BYTES).hex()
        self._path = _proof_file(home, self.nonce, connection.getsockname(), connection.getpeername())

    def __enter__(self) -> Proof:
        self._path.touch(mode=0o600, exist_ok=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)

    def was_taken(self) -> bool:
        return not self._path.exists()


def take_proof(home: Home, connection: socket.socket, nonce: str) -> str | None:
    """The account that is calling, or None if it has not shown one."""
    if len(nonce) != 2 * _NONCE_BYTES or not (nonce.isascii() and nonce.isalnum()):
        return None
    try:
        path = _proof_file(home, nonce, connection.getpeername(), connection.getsockname())
        account = file_owner(path)
        path.unlink()
    except OSError:
        return None
    return account


def _proof_file(home: Home, nonce: str, caller: tuple[str, int], daemon: tuple[str, int]) -> Path:
    return home.proof_folder / f"{nonce}-{caller[0]}-{caller[1]}-{daemon[0]}-{daemon[1]}"
