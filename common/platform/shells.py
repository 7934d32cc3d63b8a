"""Shells inside a job, and the terminals at both ends of one."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.process.shells import (
        HAS_TERMINALS,
        PLACEHOLDER,
        enter_namespaces,
        follow_window_size,
        is_stranger,
        leave_process_group,
        network_identity,
        open_pipe,
        open_terminal,
        raw_terminal,
        resize_terminal,
        shell_command,
    )
else:
    from pybatchd.common.platform.linux.process.shells import (
        HAS_TERMINALS,
        PLACEHOLDER,
        enter_namespaces,
        follow_window_size,
        is_stranger,
        leave_process_group,
        network_identity,
        open_pipe,
        open_terminal,
        raw_terminal,
        resize_terminal,
        shell_command,
    )

__all__ = [
    "HAS_TERMINALS",
    "PLACEHOLDER",
    "enter_namespaces",
    "follow_window_size",
    "is_stranger",
    "leave_process_group",
    "network_identity",
    "open_pipe",
    "open_terminal",
    "raw_terminal",
    "resize_terminal",
    "shell_command",
]
