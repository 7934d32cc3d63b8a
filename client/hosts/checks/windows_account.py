"""A program that the service runs as the jobs' account: `NAME [SHARE...]`. It prints its checks as JSON."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path

from pybatchd.common.platform.windows.accounts.account import account_name, is_superuser
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.pool.security.membership import SecurityPaths
from pybatchd.hosts.checks.check import CheckFailedError, HostCheck, attempt, try_share
from pybatchd.rpc.connect import connect

_REINSTALL = "Run `pymaster uninstall` and `pymaster install`."


def try_own_account(home: Home, name: str, shares: list[str]) -> list[HostCheck]:
    return [
        attempt("the jobs' account", lambda: _try_identity(name), _REINSTALL),
        attempt("its profile", _try_profile, "Delete the account's profile, and Windows makes a new one."),
        attempt("its limits", lambda: _try_limits(home), "Take those rights away, with icacls."),
        attempt("telling accounts apart", lambda: _try_calling(home), "Run `pymaster start`."),
        *(try_share(path, name) for path in shares),
    ]


def _try_identity(name: str) -> str:
    if account_name() != name or is_superuser():
        raise CheckFailedError(f"what should run as {name} is elevated, or runs as {account_name()}")
    return f"{name} logs on, without an administrator's rights"


def _try_profile() -> str:
    for variable in ("USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"):
        if variable not in os.environ:
            raise CheckFailedError(f"{variable} is not set")
        _write_in(Path(os.environ[variable]))
    return f"it can write to {os.environ['USERPROFILE']}, APPDATA and TEMP"


def _try_limits(home: Home) -> str:
    for folder in (home.state_folder, SecurityPaths(home).folder):
        with contextlib.suppress(PermissionError, FileNotFoundError):
            os.listdir(folder)
            raise CheckFailedError(f"it can read {folder}")
    for folder in (home.path, home.config_folder, home.run_folder):
        with contextlib.suppress(PermissionError):
            _write_in(folder)
            raise CheckFailedError(f"it can write to {folder}")
    return "it can neither read the keys and the queue, nor change the pool"


def _try_calling(home: Home) -> str:
    daemon = "startd" if home.pid("startd") else "schedd"
    with connect(home, daemon):
        return f"it and the {daemon} recognise each other"


def _write_in(folder: Path) -> None:
    # `tempfile` would take a refusal for a name in use, and try for ever.
    path = folder / f"check-{os.urandom(8).hex()}"
    path.touch(exist_ok=False)
    path.unlink()


if __name__ == "__main__":
    print(json.dumps(try_own_account(find_home(), sys.argv[1], sys.argv[2:])))
