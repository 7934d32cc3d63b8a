"""`pymaster doctor`: looks for what is wrong with a pool and this host, and says what to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pybatchd.commands.master.doctor import fleet_checks, host_checks, policy_checks, pool_checks
from pybatchd.commands.master.doctor.results import Grade, Result, result_of
from pybatchd.common.base.errors import TypoNotice, UserError
from pybatchd.common.platform import host
from pybatchd.common.platform.account import is_superuser
from pybatchd.common.pool.control.config_snapshot import Snapshot, read_snapshot
from pybatchd.common.pool.control.config_validation import take_snapshot
from pybatchd.common.pool.control.host_guard import refuse_if_alive_elsewhere
from pybatchd.common.pool.control.processes import live_daemons
from pybatchd.common.pool.home import Home, find_home
from pybatchd.hosts.checks.this_system import run_host_checks
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable

COMMAND = Command(
    "pymaster doctor",
    "[--share PATH]...",
    "Check the configuration, policies, daemons, connections, clocks, permissions and disk space.\n"
    "On the central host, it also checks every other host.\n"
    "It works whether or not the pool runs, and exits with 1 if a check fails.",
    "pymaster doctor --share /data",
    [Flag("share", "also try a folder that jobs must read; may be repeated", "PATH")],
)
_SUBJECT_WIDTH = 15


def _examine(arguments: Arguments) -> int:
    arguments.refuse_words("See `pymaster doctor --help`.")
    home = find_home()
    refuse_if_alive_elsewhere(home)
    print(f"Pool in {home.path}\n")
    grades: Counter[Grade] = Counter()
    for grade, subject, finding, remedy in _results(home, arguments.values("share")):
        grades[grade] += 1
        print(printable(f"{grade:<8} {subject:<{_SUBJECT_WIDTH}} {finding}"), flush=True)
        if remedy:
            print(printable(f"{'':<8} {'':<{_SUBJECT_WIDTH}} {remedy}"))
    print(f"\nFailed: {grades[Grade.FAILED]}. Warnings: {grades[Grade.WARNING]}.")
    return 1 if grades[Grade.FAILED] else 0


def _results(home: Home, shares: list[str]) -> Iterator[Result]:
    snapshot, about_config = _check_config(home)
    yield from about_config
    survey = pool_checks.Survey(home)
    yield from survey.run()
    if snapshot:
        yield from policy_checks.check(snapshot, survey.attribute_names)
    yield from _check_host(home, shares)
    if shares and home.is_system and is_superuser() and host.opsys() != "WINDOWS":
        finding = "the shares were tried as root, but a job runs as its owner or as a pool account"
        yield Result(Grade.WARNING, "shares", finding, "Run this again as such an account.")
    yield from fleet_checks.check(home)


def own_results(home: Home) -> list[Result]:
    """Return the checks that need no other host. A central host asks each of its hosts for these."""
    daemons = pool_checks.Survey(home).check_daemons(live_daemons(home))
    return [*_check_config(home)[1], *daemons, *_check_host(home, [])]


def _check_host(home: Home, shares: list[str]) -> Iterator[Result]:
    yield from host_checks.check_permissions(home)
    yield from host_checks.check_disks(home)
    yield from host_checks.check_backups(home)
    for check in run_host_checks(home, shares):
        yield Result(Grade.OK if check.passed else Grade.FAILED, check.subject, check.finding, check.remedy)


def _check_config(home: Home) -> tuple[Snapshot | None, list[Result]]:
    try:
        in_force = read_snapshot(home)
    except OSError:
        in_force = None
    try:
        snapshot, warnings = take_snapshot(home, in_force.variables if in_force else {})
    except UserError as error:
        return None, [result_of(Grade.FAILED, "config", error)]
    # A misspelt setting counts, because its author relies on it and it has no effect.
    results = [
        result_of(Grade.FAILED if isinstance(warning, TypoNotice) else Grade.WARNING, "config", warning)
        for warning in warnings
    ]
    if in_force and (changed := sorted({name for name, _ in _values(snapshot) ^ _values(in_force)})):
        finding = f"the running pool has other values than the files for {', '.join(changed[:5])}"
        results.append(Result(Grade.WARNING, "config", finding, "Run `pyreconfig`."))
    return snapshot, results or [Result(Grade.OK, "config", "every setting is known and has a good value")]


def _values(snapshot: Snapshot) -> set[tuple[str, str]]:
    return {(name.upper(), text) for name, text, *_ in snapshot.settings["master"]}


VERBS = {"doctor": (COMMAND, _examine)}
