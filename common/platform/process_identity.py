"""Tells a process from a later one with the same pid."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.api.process_identity import is_hidden, process_identity
else:
    from pybatchd.common.platform.linux.process.process_identity import is_hidden, process_identity

__all__ = ["is_hidden", "process_identity"]
