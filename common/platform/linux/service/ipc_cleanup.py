"""Keeping logind from deleting the shared memory and semaphores of running jobs.

With its default `RemoveIPC=yes`, it deletes all of a user's when that user's last session ends. A system
pool's jobs run outside any session, so they lose theirs whenever their owner logs in and out.
"""

from __future__ import annotations

from pathlib import Path

from pybatchd.common.platform.linux.service.service_manager import ask_tool

DROP_IN = Path("/etc/systemd/logind.conf.d/50-pybatchd.conf")
_TEXT = """\
# Written by `pymaster install`: a user's jobs need their shared memory after that user has logged out.
[Login]
RemoveIPC=no
"""
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def removes_ipc_at_logout() -> bool:
    return ask_tool(["busctl", "get-property", *_LOGIND, "RemoveIPC"]) == "b true\n"


def keep_ipc_at_logout() -> None:
    DROP_IN.parent.mkdir(parents=True, exist_ok=True)
    DROP_IN.write_text(_TEXT, encoding="utf-8")
    _reload_logind()


def restore_ipc_cleanup() -> None:
    if DROP_IN.exists():
        DROP_IN.unlink()
        _reload_logind()


def _reload_logind() -> None:
    """Send logind SIGHUP, on which it rereads its configuration and keeps its sessions."""
    ask_tool(["systemctl", "kill", "--kill-who=main", "--signal=HUP", "systemd-logind.service"])
