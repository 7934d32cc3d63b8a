"""Watches for a new handout from the central host, and runs the program that validates and applies it."""

from __future__ import annotations

import subprocess
import sys

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import membership_file

_LOOK_INTERVAL_S = 1.0
_RETRY_PAUSE_S = 30.0
log = structlog.get_logger()


async def watch_handouts(home: Home) -> None:
    """Apply each new handout. A host that has not joined gets none, and joining restarts the master."""
    if not membership_file(home).exists():
        return
    from pybatchd.common.config.handout import digest_of
    from pybatchd.common.pool.control.handouts import read_offer, read_verdict

    # A handout that was refused is tried again, since the host's own files may have changed.
    digest, problem = read_verdict(home)
    checked = None if problem else digest
    while True:
        await trio.sleep(_LOOK_INTERVAL_S)
        try:
            if (offer := read_offer(home)) is not None and digest_of(offer) != checked:
                command = [sys.executable, "-P", "-m", "pybatchd.hosts.take_handout"]
                await trio.run_process(command, capture_stderr=True)
                checked, problem = read_verdict(home)
                if problem:
                    log.warning("handout_refused", reason=problem)
                else:
                    log.info("handout_accepted", digest=checked)
        except (OSError, UserError, subprocess.CalledProcessError) as error:
            log.warning("handout_check_failed", reason=str(getattr(error, "stderr", error)))
            await trio.sleep(_RETRY_PAUSE_S)
