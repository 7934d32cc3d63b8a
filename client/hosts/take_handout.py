"""Puts the central host's config in force as pyreconfig would, whole or not at all. The master runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from pybatchd.common.base.errors import UserError
from pybatchd.common.config.handout import digest_of
from pybatchd.common.config.load import HANDOUT_FILE, HANDOUT_VARIABLE
from pybatchd.common.pool.control.handouts import read_offer, save_verdict
from pybatchd.common.pool.control.processes import MASTER, find
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.pool.security.storage import save_public
from pybatchd.hosts import pool_control


def try_handout(home: Home, files: dict[str, str], check: Callable[[], object]) -> str:
    """Keep the files if `check`, which reads the configuration with them, passes.

    Otherwise return the reason.
    """
    candidate = home.path / f"{HANDOUT_FILE}.new"
    save_public(candidate, files)
    os.environ[HANDOUT_VARIABLE] = str(candidate)
    try:
        check()
        candidate.replace(home.path / HANDOUT_FILE)
        problem = ""
    except UserError as error:
        problem = " ".join(str(error).split())
    finally:
        del os.environ[HANDOUT_VARIABLE]
        candidate.unlink(missing_ok=True)
    save_verdict(home, digest_of(files), problem)
    return problem


def main() -> int:
    home = find_home()
    try:
        pool_control.take_turn(home)
        pool_control.refuse_while_stopping(home)
        files, master = read_offer(home), find(home, MASTER)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    if master:
        with master:
            if files is not None and not try_handout(home, files, lambda: pool_control.accept_config(home)):
                master.wake()
    return 0


if __name__ == "__main__":
    sys.exit(main())
