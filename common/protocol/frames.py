"""Frames, and their conversion to and from bytes.

A frame is a 4-byte length, and then `[kind, {field: value}]` in msgpack.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgpack

from pybatchd.common.base.protocol_version import PROTOCOL_VERSION as PROTOCOL_VERSION
from pybatchd.common.classad import ClassAd, Expr

MAX_FRAME_BYTES = 64 * 2**20
# The most that an unauthenticated peer can make a daemon buffer.
MAX_GREETING_BYTES = 4096

_HEADER_BYTES = 4
_EXPRESSION_TYPE = 1
# Lone surrogates stand for the bytes of file names that are not UTF-8.
_KEEP_SURROGATES = "surrogatepass"

_LARGEST_KEPT_BUFFER_BYTES = 2**18
_LONGEST_SHARED_BYTES = 4096

Fields = dict[str, Any]
_spare_packers: list[msgpack.Packer] = []


class ProtocolError(Exception):
    """The peer broke the protocol. Only its connection is dropped."""


class FrameTooLargeError(Exception):
    """Our own message is over the limit, and was not sent."""


def pack(value: object) -> bytes:
    # Packers are reused because they are costly to make, and each serves only one thread at a time.
    try:
        packer = _spare_packers.pop()
    except IndexError:
        packer = msgpack.Packer(default=_to_plain, unicode_errors=_KEEP_SURROGATES)
    packed: bytes = packer.pack(value)
    if len(packed) <= _LARGEST_KEPT_BUFFER_BYTES:
        _spare_packers.append(packer)
    return packed


def unpack(data: bytes | bytearray) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors=_KEEP_SURROGATES)


def encode_frame(kind: str, fields: Mapping[str, object] | object) -> bytes:
    body = pack((kind, fields))
    if len(body) > MAX_FRAME_BYTES:
        raise FrameTooLargeError(f"{len(body) >> 20} MiB is over the limit of {MAX_FRAME_BYTES >> 20} MiB")
    return len(body).to_bytes(_HEADER_BYTES) + body


class FrameReader:
    """Cuts a stream of bytes into frames."""

    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer)

    def take_rest(self) -> bytes:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> tuple[str, Fields] | None:
        """Return the next whole frame, or None until more bytes have been fed."""
        buffer = self._buffer
        if len(buffer) < _HEADER_BYTES:
            return None
        size = int.from_bytes(buffer[:_HEADER_BYTES])
        if size > self.limit:
            raise ProtocolError(f"a frame of {size} bytes is over the limit of {self.limit}")
        end = _HEADER_BYTES + size
        if len(buffer) < end:
            return None
        body = buffer[_HEADER_BYTES:end]
        del buffer[:end]
        try:
            kind, fields = unpack(body)
        except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
            raise ProtocolError(f"a frame is not a msgpack message ({type(error).__name__})") from None
        if type(kind) is not str or type(fields) is not dict:
            raise ProtocolError("a frame does not hold a kind and its fields")
        return kind, fields


def _to_plain(value: object) -> object:
    if type(value) is Expr:
        return _to_extension(value.text)
    if isinstance(value, ClassAd):
        return value.stored if value.parent is None else value.flat()
    # A record is recognised by its attributes, which spares commands the import of attrs.
    if fields := getattr(value, "__attrs_attrs__", None):
        return {field.name: getattr(value, field.name) for field in fields}
    if hasattr(value, "__match_args__"):
        return vars(value)
    raise TypeError(f"{value!r} cannot be packed")


@lru_cache(maxsize=256)
def _to_extension(text: str) -> msgpack.ExtType:
    return msgpack.ExtType(_EXPRESSION_TYPE, text.encode("utf-8", _KEEP_SURROGATES))


def _from_extension(code: int, data: bytes) -> Expr:
    if code != _EXPRESSION_TYPE:
        raise ValueError(f"unknown extension type {code}")
    return _shared_expression(data) if len(data) <= _LONGEST_SHARED_BYTES else _to_expression(data)


def _to_expression(data: bytes) -> Expr:
    return Expr(data.decode("utf-8", _KEEP_SURROGATES))


# Most ads repeat a few expressions. With this cache, each is decoded, hashed and stored only once.
_shared_expression = lru_cache(maxsize=1024)(_to_expression)
