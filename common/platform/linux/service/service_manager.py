"""Talking to systemd: as a service that it runs, and as the command that installs one."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import subprocess
from pathlib import Path

from pybatchd.common.base.errors import UserError

UNIT = "pybatchd.service"
SYSTEM_CONFIG_FOLDER = Path("/etc/pybatchd")
SYSTEM_LOG_FOLDER = Path("/var/log/pybatchd")
_QUESTION_TIMEOUT_S = 10.0
_NOBODY = 65534


class Notifier:
    """Sends our state to systemd.

    It takes systemd's variables out of our environment, so that no child speaks in our name.
    """

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        os.environ.pop("WATCHDOG_PID", None)
        watchdog_s = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6
        # How often to call `alive`.
        self.interval_s = watchdog_s / 4 or math.inf

    def ready(self) -> None:
        self._send("READY=1")

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def still_stopping(self) -> None:
        self._send("STOPPING=1\nEXTEND_TIMEOUT_USEC=60000000")

    def _send(self, text: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(text.encode("ascii"), socket.MSG_DONTWAIT, self._address)


def is_available() -> bool:
    return os.path.isdir("/run/systemd/system")


def is_going_down(is_system: bool) -> bool:
    """Return whether the host, or for a user's unit the user's last session, is ending."""
    try:
        command = ["systemctl", _scope(is_system), "is-system-running"]
        answer = subprocess.run(command, capture_output=True, timeout=_QUESTION_TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout.strip() == b"stopping"


def ask_tool(command: list[str], text: str = "") -> str | None:
    """Give the command that input and return its output, or None if it fails or takes too long."""
    try:
        answer = subprocess.run(
            command, input=text.encode(), capture_output=True, timeout=_QUESTION_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(answer.stdout)


def systemctl(is_system: bool, *words: str) -> None:
    where = "journalctl -u pybatchd" if is_system else "journalctl --user -u pybatchd"
    run_tool(["systemctl", _scope(is_system), *words], f"`{where}` may say more.")


def run_tool(command: list[str], remedy: str = "") -> None:
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    result = subprocess.run(
        command,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {' '.join(result.stderr.split())}", remedy)


def unit_file(is_system: bool) -> Path:
    if is_system:
        return Path("/etc/systemd/system", UNIT)
    chosen = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.config"), "systemd/user", UNIT)


def unit_text(is_system: bool, home: Path, python: str) -> str:
    from importlib.resources import files

    for path in (str(home), python):
        if not path.isprintable() or any(character in path for character in "\"'\\$"):
            problem = f"systemd cannot take the path {path!r}."
            raise UserError(problem, "Use one without quotes, `\\`, `$` or control characters.")
    template = files("pybatchd.units").joinpath("system.service" if is_system else "user.service")
    text = template.read_text(encoding="utf-8")
    return text.replace("@PYTHON@", python.replace("%", "%%")).replace("@HOME@", str(home).replace("%", "%%"))


def why_others_cannot_run(command: list[str]) -> str:
    """Run the command as an account with no rights, and return why it failed, or "".

    Only root can do this.
    """
    try:
        result = subprocess.run(
            command,
            cwd="/",
            env={},
            user=_NOBODY,
            group=_NOBODY,
            extra_groups=[],
            capture_output=True,
            check=False,
        )
    except OSError as error:
        return f"{error.strerror}."
    last_line = os.fsdecode(result.stderr).strip().rpartition("\n")[2]
    return f"{last_line or 'it failed'}." if result.returncode else ""


def add_system_account(name: str, purpose: str) -> None:
    options = ["--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent"]
    run_tool(["useradd", *options, "--shell", "/usr/sbin/nologin", "--comment", purpose, name])


def remove_account(name: str) -> None:
    run_tool(["userdel", name])


def _scope(is_system: bool) -> str:
    return "--system" if is_system else "--user"
