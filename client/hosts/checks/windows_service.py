"""Checks the installed Windows service.

Only SYSTEM can run a check as another account. So an administrator's command leaves a question in the run
folder, and the service runs this module as a program to answer it.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from pybatchd.common.platform.json_files import read_json, read_tail, write_json
from pybatchd.common.platform.windows.accounts.account import HOW_TO_BE_SUPERUSER, SUPERUSER_ID, is_superuser
from pybatchd.common.platform.windows.accounts.local_accounts import find_account
from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.service_record import DESKTOP_HELPER
from pybatchd.common.platform.windows.api.user_files import remove_tree
from pybatchd.common.platform.windows.files.ownership import changeable_by_others, provide_folder
from pybatchd.common.platform.windows.process.detached import describe_exit, start_detached
from pybatchd.common.platform.windows.service import firewall, service_control
from pybatchd.common.platform.windows.service.service_setup import code_paths
from pybatchd.common.pool.control.firewall import ports_to_open
from pybatchd.common.pool.control.owners import job_account_name
from pybatchd.common.pool.control.system_pool import environment_for
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.pool.security.membership import SecurityPaths
from pybatchd.hosts.checks.check import CheckFailedError, HostCheck, attempt

_PATIENCE_S = 90.0
_REINSTALL = "Run `pymaster uninstall` and `pymaster install`."
_JOBS_ACCOUNT = "the jobs' account"


def try_service(home: Home, shares: Sequence[str]) -> Iterator[HostCheck]:
    yield attempt("desktop helper", _try_desktop_helper, "Log off and on again.")
    if not is_superuser():
        yield HostCheck("the service", False, "only an administrator can try it", HOW_TO_BE_SUPERUSER)
        return
    yield attempt("restart on failure", _try_recovery, _REINSTALL)
    yield attempt("access rights", lambda: _try_rights(home), "Take those rights away, with icacls.")
    yield attempt("firewall", lambda: _try_firewall(home), _REINSTALL)
    try:
        yield from _ask_service(home, shares)
    except OSError as error:
        yield HostCheck(
            _JOBS_ACCOUNT, False, f"the service could not be asked: {error}", "Run `pymaster start`."
        )


def answer_question(home: Home) -> None:
    """Check the account that is named for jobs, or else the pool account that is lent last."""
    folder, name = _question_folder(home), job_account_name(home) or home.pool_accounts[-1]
    if (shares := read_json(folder / "question")) is None:
        return
    try:
        checks = _try_as(home, name, shares, folder / "output")
    except (OSError, CheckFailedError) as error:
        remedy = "See that it is enabled, that its password holds, and that group policy lets it log on."
        checks = [HostCheck(_JOBS_ACCOUNT, False, f"nothing runs as {name}: {error}", remedy)]
    write_json(folder / "answer", checks)


def _try_as(home: Home, name: str, shares: list[str], output: Path) -> list[HostCheck]:
    if (account := find_account(name)) is None:
        raise CheckFailedError("Windows knows no such account")
    command = [sys.executable, "-P", "-m", f"{__package__}.windows_account", name, *shares]
    with start_detached(command, home.path, environment_for(home, account), output, account) as process:
        if not process.wait(_PATIENCE_S / 2):
            process.kill()
            process.wait(1.0)
        try:
            return [HostCheck(*fields) for fields in json.loads(read_tail(output))]
        except (ValueError, TypeError):
            ending = describe_exit(process.exit_status())
            raise CheckFailedError(f"the check {ending}. {read_tail(output, 300)}".strip()) from None


def _ask_service(home: Home, shares: Sequence[str]) -> list[HostCheck]:
    folder, deadline = _question_folder(home), time.monotonic() + _PATIENCE_S
    remove_tree(str(folder))
    provide_folder(folder, SUPERUSER_ID, SUPERUSER_ID, 0o700)
    try:
        write_json(folder / "question", list(map(os.path.abspath, shares)))
        service_control.send_order(service_control.CONTROL_TRY_ACCOUNT)
        while (answer := read_json(folder / "answer")) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("it gave no answer")
            time.sleep(0.1)
    finally:
        remove_tree(str(folder))
    return [HostCheck(*fields) for fields in answer]


def _question_folder(home: Home) -> Path:
    return home.run_folder / "trial"


def _try_desktop_helper() -> str:
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if DESKTOP_HELPER in psutil.Process(pid).cmdline():
                return "it is running"
    raise CheckFailedError("none is running, so the keyboard always looks idle")


def _try_recovery() -> str:
    if not service_control.restarts_after_failure():
        raise CheckFailedError("the service is not set to start again")
    return "the service is set to start again"


def _try_rights(home: Home) -> str:
    for path in (home.accounts_file, home.config_folder, home.run_folder, *map(Path, code_paths())):
        if part := changeable_by_others(path):
            raise CheckFailedError(f"others than administrators can change {part}")
    for folder in filter(Path.exists, (home.state_folder, SecurityPaths(home).folder)):
        if access.security_of_path(folder).lets_others_read():
            raise CheckFailedError(f"others than the daemons can read {folder}")
    return "only administrators can change the pool, and only the daemons can read its queue and keys"


def _try_firewall(home: Home) -> str:
    if not (ports := ",".join(ports_to_open(home))):
        return "this host accepts no connections, and needs no rule"
    if firewall.open_ports() != ports or firewall.netsh("show"):
        raise CheckFailedError(f"there is no rule for port {ports}")
    return f"port {ports} is open on domain and private networks"


if __name__ == "__main__":
    answer_question(find_home())
