"""How a caller on loopback proves its account, since TCP does not say who is calling.

The caller makes an empty file in the pool's folder, named after a fresh nonce and the two ports of this
connection, so that the nonce is worthless on any other. The daemon reads the file's owner and deletes the
file. The deletion shows the caller that it reached the pool, and not another program on a stale port.

In a system pool, one account could move another's file, so there both ends ask the kernel instead.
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
    """The caller's side of the proof. Use it as a context manager around the greeting."""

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
        """Whether the other end has shown that it is a daemon of this pool."""
        if self._introduction is None:
            return not self._path.exists()
        account = self._introduction.answerer()
        return account is not None and account == self._home.account_of(self._daemon)


def take_proof(home: Home, connection: socket.socket, nonce: str) -> str | None:
    """Return the account that is calling, or None if it has not proved one."""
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
