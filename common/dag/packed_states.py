"""DAG_NodeStates, an attribute of the manager's job: one byte for each node's state, compressed."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable


def pack_states(states: Iterable[int]) -> str:
    return base64.b64encode(zlib.compress(bytes(states))).decode("ascii")


def unpack_states(text: str, nodes: int) -> bytes | None:
    """Return the states, or None unless the text holds exactly `nodes` of them."""
    try:
        states = zlib.decompressobj().decompress(base64.b64decode(text), nodes + 1)
    except (ValueError, zlib.error):
        return None
    return states if len(states) == nodes else None
