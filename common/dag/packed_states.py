"""DAG_NodeStates, in a manager's ad: each node's state, by the node status file's numbers, in little room."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable


def pack_states(states: Iterable[int]) -> str:
    return base64.b64encode(zlib.compress(bytes(states))).decode("ascii")


def unpack_states(text: str, nodes: int) -> bytes | None:
    """None unless the text holds that many states."""
    try:
        states = zlib.decompressobj().decompress(base64.b64decode(text), nodes + 1)
    except (ValueError, zlib.error):
        return None
    return states if len(states) == nodes else None
