"""`pymaster doctor` on the running pool: its daemons, their connections and the hosts' clocks."""

from __future__ import annotations

import time
from collections.abc import Iterator

from pybatchd.commands.master.doctor.results import Grade, Result, result_of
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import format_utc
from pybatchd.common.pool.control.master_status import read_master_status, reports_of
from pybatchd.common.pool.control.processes import MASTER, live_daemons
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.collector import QueryAds, QueryRejections
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.common.protocol.roles import HostRole
from pybatchd.rpc.connect import Connection, Target, connect

_PATIENCE_S = 10.0
# An offset includes the time that an ad took to arrive.
_MOST_CLOCK_OFFSET_S = 30
_JOBS_SAMPLED = 200
_MOST_LISTED = 10
_LINKS = "connections"


class Survey:
    def __init__(self, home: Home) -> None:
        self._home = home
        # The attribute names of all the ads that were seen.
        self.attribute_names: set[str] = set()

    def run(self) -> Iterator[Result]:
        membership = read_membership(self._home)
        if membership is None or membership.host_role is not HostRole.USER:
            try:
                pids = live_daemons(self._home)
            except OSError as error:
                yield Result(Grade.FAILED, "daemons", str(error), "Run this as the pool's owner.")
                return
            if not pids:
                yield Result(Grade.WARNING, "daemons", "the pool is not running", "Run `pymaster start`.")
                yield Result(
                    Grade.SKIPPED, _LINKS, "they and the clocks are checked only while the pool runs"
                )
                return
            yield from self.check_daemons(pids)
        try:
            with connect(self._home, "collector", _PATIENCE_S) as collector:
                ads = [ad for page in collector.pages(QueryAds()) for ad in page.ads]
                rejections = collector.ask(QueryRejections()).rejections
                is_off = _differs_in_time(collector)
        except UserError as error:
            remedy = "Check that the central host runs and that its port is open to this host."
            is_abroad = membership is not None and membership.host_role is not HostRole.CENTRAL
            yield Result(
                Grade.FAILED, _LINKS, f"collector: {error.problem}", remedy if is_abroad else error.remedy
            )
            return
        self.attribute_names.update(*ads)
        yield from self._connections(ads)
        for each in rejections[:_MOST_LISTED]:
            finding = f"{each.type} {each.name} is set aside: {each.reason}"
            grade = Grade.FAILED if each.type == "Scheduler" else Grade.WARNING
            yield Result(grade, _LINKS, finding, "Fix or remove it. `pystatus -rejected` lists them all.")
        yield from _machines([ad for ad in _of_type(ads, "Machine") if "ParentSlot" not in ad])
        yield from _clocks(ads, is_off)

    def check_daemons(self, pids: dict[str, int]) -> list[Result]:
        if MASTER not in pids:
            finding = "the master is not running, so nothing is supervised"
            return [Result(Grade.FAILED, "daemons", finding, "Run `pymaster start`.")]
        master_status, results = read_master_status(self._home, pids[MASTER]), []
        for name, state in master_status.daemons.items() if master_status else ():
            reports = reports_of(self._home, name)
            remedy = f"Read {reports[-1] if reports else self._home.log_file(name)}."
            if name not in pids:
                results.append(Result(Grade.FAILED, "daemons", f"the {name} is down", remedy))
            elif state.restarts:
                results.append(
                    Result(Grade.WARNING, "daemons", f"restarts of the {name}: {state.restarts}", remedy)
                )
        return results or [Result(Grade.OK, "daemons", f"all {len(pids)} are running")]

    def _connections(self, ads: list[ClassAd]) -> list[Result]:
        results = []
        for kind, daemon in (("Scheduler", "schedd"), ("Negotiator", "negotiator"), ("Machine", "startd")):
            if not _of_type(ads, kind):
                finding = f"no {daemon} has reached the collector, so no job can be matched"
                remedy = f"Put {daemon.upper()} in a host's DAEMON_LIST, or read that daemon's log."
                results.append(Result(Grade.FAILED, _LINKS, finding, remedy))
        schedds = [ad.string("Name") for ad in _of_type(ads, "Scheduler")]
        for daemon, name in [*(("schedd", name) for name in schedds), *self._others_to_call(ads)]:
            try:
                with connect(Target(self._home, name), daemon, _PATIENCE_S) as connection:
                    if daemon == "schedd":
                        self._sample_jobs(connection)
            except UserError as error:
                failure = result_of(Grade.FAILED, _LINKS, error)
                results.append(failure._replace(finding=f"{daemon} {name}".rstrip() + f": {failure.finding}"))
        machines = {ad.string("Machine") for ad in _of_type(ads, "Machine")}
        finding = f"the daemons answer; schedds: {len(schedds)}, machines: {len(machines)}"
        return results or [Result(Grade.OK, _LINKS, finding)]

    def _others_to_call(self, ads: list[ClassAd]) -> Iterator[tuple[str, str]]:
        if _of_type(ads, "Negotiator"):
            yield "negotiator", ""
        membership = read_membership(self._home)
        may_call = membership is None or membership.host_role not in (HostRole.SUBMIT, HostRole.USER)
        if may_call and self._home.pid("startd"):
            yield "startd", ""

    def _sample_jobs(self, schedd: Connection) -> None:
        for history in (False, True):
            page = schedd.ask(QueryJobs(Selection(), history=history, limit=_JOBS_SAMPLED))
            self.attribute_names.update(*page.jobs)


def _differs_in_time(collector: Connection) -> bool:
    """Return whether the collector's clock differs from ours. It evaluates a constraint by its own clock."""
    now = int(time.time())
    constraint = f"time() > {now + _MOST_CLOCK_OFFSET_S} || time() < {now - _MOST_CLOCK_OFFSET_S}"
    return bool(collector.ask(QueryAds(constraint=constraint, projection=["Name"])).ads)


def _of_type(ads: list[ClassAd], kind: str) -> list[ClassAd]:
    return [ad for ad in ads if ad.string("MyType").lower() == kind.lower()]


def _machines(slots: list[ClassAd]) -> list[Result]:
    troubles = {}
    for slot in slots:
        name = slot.string("Machine")
        if reason := slot.string("RestReason"):
            finding = f"{name} rests until {format_utc(slot.number('RestUntil'))}: {reason}"
            troubles[finding] = f"Fix the cause there. `pydrain -cancel {name}` ends the rest."
        if problem := slot.string("DesktopProblem"):
            troubles[f"{name} takes its desktop to be in use: {problem}"] = ""
        if slot.boolean("Draining"):
            finding = f"{name} takes no jobs: {slot.string('DrainReason') or 'it is draining'}"
            troubles[finding] = f"`pydrain -cancel {name}` ends that."
        if problems := slot.string("TransferPluginProblems"):
            troubles[f"{name} cannot use a transfer plugin: {problems}"] = "Fix it, then run `pyreconfig`."
        if problems := slot.string("ContainerProblems"):
            troubles[f"{name} cannot use a container runtime: {problems}"] = (
                "Fix it there, then run `pyreconfig`."
            )
    return [Result(Grade.WARNING, "machines", *trouble) for trouble in troubles.items()][:_MOST_LISTED]


def _clocks(ads: list[ClassAd], is_this_host_off: bool) -> list[Result]:
    offsets = {ad.string("Machine"): ad.integer("ClockOffset") for ad in ads if "ClockOffset" in ad}
    findings = [
        f"{name} is {abs(offset)} s {'ahead of' if offset > 0 else 'behind'} the central host"
        for name, offset in offsets.items()
        if abs(offset) > _MOST_CLOCK_OFFSET_S
    ]
    if is_this_host_off:
        findings.insert(0, f"this host is more than {_MOST_CLOCK_OFFSET_S} s off the central host")
    remedy = "Turn on time synchronisation on both. Start times, policies and certificates rely on it."
    results = [Result(Grade.FAILED, "clocks", finding, remedy) for finding in findings[:_MOST_LISTED]]
    return results or [Result(Grade.OK, "clocks", f"within {_MOST_CLOCK_OFFSET_S} s of the central host's")]
