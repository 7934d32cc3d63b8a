"""The graphical sessions that have this machine's screen, as systemd-logind records them."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

# libsystemd reads the same files. Asking logind over D-Bus this often would cost far more.
_RECORDS = "/run/systemd/sessions"


class Session(NamedTuple):
    uid: int
    user: str
    # "x11" or "wayland".
    kind: str
    display: str


def active_graphical_sessions() -> list[Session]:
    """Return the sessions with a person at the desk.

    That excludes login screens, remote desktops and sessions in the background.
    """
    sessions = []
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(_RECORDS)):
            # The names with a dot are drafts and FIFOs.
            fields = {} if "." in name else _read_record(name)
            is_at_desk = fields.get("STATE") == "active" and fields.get("REMOTE") != "1"
            is_graphical = fields.get("TYPE") in ("x11", "wayland")
            if is_at_desk and is_graphical and fields.get("CLASS", "").startswith("user"):
                uid, user = int(fields["UID"]), fields.get("USER", "")
                sessions.append(Session(uid, user, fields["TYPE"], fields.get("DISPLAY", "")))
    return sessions


def _read_record(name: str) -> dict[str, str]:
    try:
        with open(f"{_RECORDS}/{name}", encoding="utf-8", errors="replace") as record:
            return {key: value for key, _, value in (line.rstrip().partition("=") for line in record)}
    except OSError:
        return {}
