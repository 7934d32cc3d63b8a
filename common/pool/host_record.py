"""The record of which host a personal pool's folder belongs to. Hosts that share a home folder all see it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from pybatchd.common.platform.host import full_hostname

UNKNOWN_HOST = "another host"


def host_file(folder: Path) -> Path:
    """Return the record's path.

    It lies in `run/`, which a backup leaves out, so that a restored pool starts on any host.
    """
    return folder / "run" / "host"


def recorded_host(folder: Path) -> str | None:
    """Return the host that the folder belongs to, or None if no host has run the pool."""
    try:
        # The file is empty for a moment while another host claims the folder.
        return host_file(folder).read_text(encoding="utf-8", errors="replace").strip() or UNKNOWN_HOST
    except FileNotFoundError:
        return _host_in_startd_log(folder)
    except OSError:
        return None


def record_this_host(folder: Path) -> None:
    """Claim a folder that has no record. If several hosts try at once, the first one wins."""
    path = host_file(folder)
    with contextlib.suppress(FileExistsError), path.open("xb", buffering=0) as file:
        try:
            file.write(f"{full_hostname()}\n".encode())
            os.fsync(file.fileno())
        except OSError:
            # The pool must start on a full disk too. Its locks still keep other hosts out.
            path.unlink()


def _host_in_startd_log(folder: Path) -> str | None:
    """Find the host in the names of the slots that ran jobs.

    The folders of queue format 2 have no other record.
    """
    import re

    try:
        log = (folder / "log" / "startd.log").read_bytes()
        config = b"".join(path.read_bytes() for path in (folder / "config.d").glob("*.conf"))
    except OSError:
        return None
    names = re.findall(rb'"slot": "[^"]*@([\w.-]+)"', log)
    # A name that the configuration gave to the slots says nothing about the host.
    if not names or re.search(rb"(?im)^\s*(\w+\.)?FULL_HOSTNAME\s*=", config):
        return None
    return str(names[-1].decode())
