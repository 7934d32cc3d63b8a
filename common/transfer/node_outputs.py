"""Keeps the outputs of a parallel job's nodes from overwriting each other. It runs in threads.

If several nodes leave different files for one path, the lowest node gets the path, and each other node's file
is kept beside it as `NAME.nodeN`. The outcome is the same in whatever order the nodes deliver.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import weakref

from pybatchd.common.platform.atomic_write import write_atomically
from pybatchd.common.platform.file_system import replace_file
from pybatchd.common.transfer.collisions import have_same_contents

_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()


class NodeOutputs:
    """One node's view of which node has delivered to each path.

    That record is a small file for each path, because the shadow may be restarted between two nodes.
    """

    def __init__(self, folder: str, run: str, node: int) -> None:
        """All nodes of a run name the same `folder` and `run`."""
        # A node holds this while it puts its outputs in place.
        self.lock = _locks.setdefault(folder, threading.Lock())
        self._folder, self._run, self._node = folder, run, node

    def choose_path(self, draft: str, path: str, to_sync: set[str]) -> str:
        """Return where this node's draft goes. A higher node's file at `path` is moved out of its way."""
        name = hashlib.blake2b(os.fsencode(os.path.normcase(path)), digest_size=16).hexdigest()
        record = os.path.join(self._folder, name)
        holder = self._holder(record) if os.path.isfile(path) else self._node
        differs = holder != self._node and not have_same_contents(draft, path)
        if holder < self._node:
            return f"{path}.node{self._node}" if differs else path
        if differs:
            replace_file(path, f"{path}.node{holder}")
        os.makedirs(self._folder, 0o700, exist_ok=True)
        write_atomically(record, f"{self._run} {self._node}".encode())
        to_sync.update((record, self._folder))
        return path

    def _holder(self, record: str) -> int:
        """Return the node of this run that has the path, or our own if none has."""
        with contextlib.suppress(OSError, ValueError), open(record, encoding="utf-8") as file:
            run, _, node = file.read().rpartition(" ")
            if run == self._run:
                return int(node)
        return self._node
