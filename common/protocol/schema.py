"""The base classes of all messages, and their conversion to and from frames.

A message declares its fields as annotations, and its senders, receivers and rights as `routes`:

    class CountJobs(Request[JobCounts], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.READ)]):
        ...
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

from pybatchd.common.protocol.frames import Fields, ProtocolError, encode_frame
from pybatchd.common.protocol.records import Record, to_record
from pybatchd.common.protocol.roles import Route

# These hold the messages whose modules have been imported. A command imports only those that it needs.
MESSAGES: dict[str, type["Message"]] = {}
ROUTES: dict[type["Message"], Sequence[Route]] = {}


class Message(Record):
    """A record that travels in a frame of its own, under its class's name."""

    def __init_subclass__(cls, routes: Sequence[Route] | None) -> None:
        """`routes` is None only for a base class, which is never sent."""
        super().__init_subclass__()
        if routes is not None:
            if MESSAGES.setdefault(cls.__name__, cls) is not cls:
                raise TypeError(f"two messages are named {cls.__name__}")
            ROUTES[cls] = routes

    def to_fields(self) -> Fields:
        return vars(self)


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply], routes=None):
    """A message that is answered by one `Reply`, or by a Refusal."""

    @classmethod
    def reply_type(cls) -> type[Reply]:
        reply: type[Reply] = vars(cls)["__orig_bases__"][0].__args__[0]
        return reply


def encode(message: Message) -> bytes:
    return encode_frame(type(message).__name__, message.to_fields())


def decode(kind: str, fields: Fields) -> Message:
    """Build the message that a frame holds. Raise ProtocolError if it is unknown or malformed."""
    if kind not in MESSAGES:
        raise ProtocolError(f"{kind[:80]!r} is not a known message")
    return to_record(MESSAGES[kind], fields)
