"""The token with which a host joins: its role, the pool's addresses and certificate hash, and a secret."""

from __future__ import annotations

import base64
import hashlib
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address

SECRET_BYTES = 16
_PIN_BYTES = 20
_CHECK_BYTES = 3
MAX_TOKEN_LENGTH = 4096


class JoinToken(NamedTuple):
    """A decoded token. `pin` is a hash of the pool's certificate."""

    # This is only for people to read. The collector uses its own record of the invitation.
    role: str
    pin: bytes
    secret: bytes
    addresses: list[Address]

    def as_text(self) -> str:
        places = ",".join(address.as_typed for address in self.addresses)
        body = self.pin + self.secret + places.encode()
        return (
            f"{self.role}.{base64.urlsafe_b64encode(_checksum(self.role, body) + body).decode().rstrip('=')}"
        )


def read_token(text: str) -> JoinToken:
    role, _, coded = text.partition(".")
    try:
        data = base64.urlsafe_b64decode(coded[:MAX_TOKEN_LENGTH] + "==")
        body = data[_CHECK_BYTES:]
        if data[:_CHECK_BYTES] != _checksum(role, body):
            raise ValueError
        end = _PIN_BYTES + SECRET_BYTES
        addresses = [Address.parse(place) for place in body[end:].decode().split(",")]
    except ValueError:
        remedy = "Copy the whole last line that `pymaster invite` printed."
        raise UserError("this is not a token, or a part of it is missing.", remedy) from None
    return JoinToken(role, body[:_PIN_BYTES], body[_PIN_BYTES:end], addresses)


def pin_of(authority: str) -> bytes:
    return hashlib.sha256(authority.encode("utf-8", "replace")).digest()[:_PIN_BYTES]


def hash_of(secret: bytes) -> str:
    """Return the hash of a token's secret, which is all that the central host stores."""
    return hashlib.sha256(secret).hexdigest()


def _checksum(role: str, body: bytes) -> bytes:
    return hashlib.sha256(role.encode() + body).digest()[:_CHECK_BYTES]
