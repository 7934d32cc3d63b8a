"""`pymaster doctor` on the central host: every other host's contact, version, handout and own checks."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd import __version__
from pybatchd.commands.master.doctor.results import Grade, Result, result_of
from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.central_record import is_replaced, replaced_error
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.fleet import HostAnswer, HostTask, TaskKind
from pybatchd.common.protocol.messages.members import MemberRow
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts.fleet import ask_hosts, list_hosts, read_report

_SUBJECT = "hosts"


def check(home: Home) -> list[Result]:
    membership = read_membership(home)
    if membership is None or membership.host_role is not HostRole.CENTRAL:
        return []
    if is_replaced(home, membership):
        return [result_of(Grade.FAILED, _SUBJECT, replaced_error())]
    try:
        _, *hosts = list_hosts(home)
        answers = ask_hosts(home, hosts, HostTask(TaskKind.DOCTOR))
    except UserError as error:
        return [result_of(Grade.SKIPPED, _SUBJECT, error)]
    results = [
        result._replace(finding=f"{host.name}: {result.finding}")
        for host in hosts
        for result in _check_host(host, answers[host.name])
    ]
    return results or [
        Result(Grade.OK, _SUBJECT, f"other hosts that are connected and healthy: {len(hosts)}")
    ]


def _check_host(host: MemberRow, answer: HostAnswer) -> Iterator[Result]:
    if host.version not in ("", __version__):
        finding = f"it runs pybatchd {host.version}, and this host {__version__}"
        yield Result(Grade.WARNING, _SUBJECT, finding, "Upgrade the older, and run `pymaster restart --all`.")
    if host.config not in ("", "current", "pending"):
        yield Result(Grade.FAILED, _SUBJECT, f"it refused the handout: {host.config}", "Fix handout.d.")
    if host.state != "connected" and host.health:
        yield Result(Grade.FAILED, _SUBJECT, f"it {host.health}", "Install the same pybatchd on both.")
    try:
        for grade, *texts in read_report(answer, str, str, str, str):
            if grade in (Grade.WARNING, Grade.FAILED):
                yield Result(Grade(grade), *texts)
    except UserError as error:
        remedy = error.remedy or f"If it is gone for good, run `pymaster forget {host.name}`."
        yield Result(Grade.WARNING, _SUBJECT, error.problem, remedy)
