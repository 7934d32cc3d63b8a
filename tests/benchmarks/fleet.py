"""A real collector, negotiator, schedd and shadow, with thousands of played execute hosts."""

import contextlib
import gc
import re
import tempfile
import time
from collections import Counter
from typing import NamedTuple

import psutil
import trio
from benchmarks.measuring import Row
from benchmarks.played_hosts import CPUS, PARTITIONABLE_EVERY, SHARED_CONFIG, UPDATE_INTERVAL_S, Fleet, enrol

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.common.protocol.messages.queue import CountJobs
from pybatchd.common.userlog.events import EventType
from pybatchd.rpc.connect import connect
from support.hosts import WITHOUT_STARTD
from support.pool import Pool
from support.waiting import wait_until

_LEASE_S = 30
_DAEMONS = ("collector", "negotiator", "schedd", "shadow")
_EVENTS = (EventType.SUBMIT, EventType.EXECUTE, EventType.IMAGE_SIZE, EventType.JOB_TERMINATED)
_PATIENCE_S = 600
_LOOK_S = 0.1
# Daemons that use less of a core than this, and wait for none, have worked off what they were sent.
_RESTING_SHARE = 0.3
# Two users. One has all the partitionable slots carved up, and the other takes as many static ones.
_JOBS = """
    executable = /bin/sleep
    arguments = $(Process)
    output = out.$(Cluster).$(Process)
    log = fleet.log
    should_transfer_files = NO
    request_memory = 1G
    accounting_group_user = {hall}_user
    requirements = TARGET.Hall == "{hall}"
    queue {count}
"""


class Cost(NamedTuple):
    """Of one stage, by daemon."""

    wall_s: float
    cpu_s: dict
    grown_bytes: dict


class Play:
    """One pool's life. Each stage waits until it is seen to be complete, and leaves its cost in `costs`."""

    def __init__(self, pool, fleet):
        self.costs = {}
        self.hosts = len(fleet.hosts)
        self.tally = fleet.tally
        carved = len(fleet.hosts[::PARTITIONABLE_EVERY])
        self.jobs = 2 * CPUS * carved
        self.first_ads = (self.hosts - carved) * CPUS + carved
        self.full_ads = self.hosts * CPUS + carved
        self.renewals = 0
        self._pool = pool
        self._fleet = fleet
        self._daemons = {name: psutil.Process(pool.home.pid(name)) for name in _DAEMONS}
        self._logged = Counter()
        self._log_offset = 0

    async def connect(self):
        async with self._stage("connect"):
            self._fleet.start(self._pool.home.address("collector-tls"))
            await self._until(lambda: self.tally.counts["BundlesHere"] == self.hosts, "every host to connect")

    async def refresh(self):
        async with self._stage("refresh"):
            sent = self.tally.counts["UpdateAds"]
            for host in self._fleet.hosts:
                host.skip(UPDATE_INTERVAL_S)
            await self._until(lambda: self.tally.counts["UpdateAds"] >= sent + self.hosts, "fresh ads")

    async def fill(self):
        # Hosts that have been up for long refresh their ads at all different times.
        for number, host in enumerate(self._fleet.hosts):
            host.skip(UPDATE_INTERVAL_S * (number * 0.618 % 1))
        async with self._stage("fill"):
            for hall in ("new", "old"):
                jobs = _JOBS.format(hall=hall, count=self.jobs // 2)
                await trio.to_thread.run_sync(self._pool.submit, jobs)
            await self._until_logged(EventType.IMAGE_SIZE)
        await self._check_all_run()

    async def list_slots(self):
        async with self._stage("list"):
            states = await trio.to_thread.run_sync(self._count_slots)
        assert states == {"Claimed": self.jobs, "Unclaimed": self.full_ads - self.jobs}, states

    async def hold(self, seconds):
        async with self._stage("hold"):
            before = self.tally.counts["renewed"]
            await trio.sleep(seconds)
        self.renewals = self.tally.counts["renewed"] - before

    async def update(self):
        async with self._stage("update"):
            for host in self._fleet.hosts:
                host.starter.update(host.now())
                await trio.lowlevel.checkpoint()
            await self._until(lambda: self.tally.counts["RunUpdate"] >= 2 * self.jobs, "the updates")
        await self._check_all_run()

    async def finish(self):
        async with self._stage("finish"):
            for host in self._fleet.hosts:
                host.starter.finish(host.now())
                await trio.lowlevel.checkpoint()
            await self._until_logged(EventType.JOB_TERMINATED)
            await self._until(lambda: self.tally.counts["forgotten"] == self.jobs, "results to be taken")
        assert not await trio.to_thread.run_sync(self._count_jobs)
        self._check_each_ran_once()

    def _check_each_ran_once(self):
        assert list(self.tally.starts.values()) == [1] * self.jobs
        events = re.findall(r"^(\d{3}) \((\d+)\.(\d+)\.", self._pool.read("fleet.log"), re.MULTILINE)
        seen = Counter((int(kind), f"{int(cluster)}.{int(proc)}") for kind, cluster, proc in events)
        assert seen == Counter((kind, job) for job in self.tally.starts for kind in _EVENTS)

    async def _check_all_run(self):
        assert await trio.to_thread.run_sync(self._count_jobs) == {JobStatus.RUNNING: self.jobs}

    def _count_jobs(self):
        with connect(self._pool.home, "schedd") as schedd:
            return {each.status: each.jobs for each in schedd.ask(CountJobs()).counts}

    def _count_slots(self):
        with connect(self._pool.home, "collector") as collector:
            pages = collector.pages(QueryAds("Machine", projection=["State"]))
            return Counter(ad["State"] for page in pages for ad in page.ads)

    async def _until_logged(self, kind):
        def is_logged():
            with (self._pool.work / "fleet.log").open("rb") as log:
                log.seek(self._log_offset)
                news = b"".join(log.read().rpartition(b"...\n")[:2])
            self._log_offset += len(news)
            self._logged.update(map(int, re.findall(rb"^(\d{3}) \(", news, re.MULTILINE)))
            return self._logged[kind] >= self.jobs

        await self._until((self._pool.work / "fleet.log").exists, "the user log")
        await self._until(is_logged, f"every job's {kind.name} event")

    async def _until(self, condition, what):
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            assert not self.tally.troubles, self.tally.troubles
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            await trio.sleep(_LOOK_S)
        assert not self.tally.troubles, self.tally.troubles

    @contextlib.asynccontextmanager
    async def _stage(self, name):
        began, cpu_s, resident = time.perf_counter(), self._cpu_s(), self._resident_bytes()
        yield
        await self._until_resting()
        self.costs[name] = Cost(
            time.perf_counter() - began,
            {each: used - cpu_s[each] for each, used in self._cpu_s().items()},
            {each: size - resident[each] for each, size in self._resident_bytes().items()},
        )

    async def _until_resting(self):
        while True:
            before = sum(self._cpu_s().values())
            await trio.sleep(_LOOK_S)
            is_waiting = any(each.status() != psutil.STATUS_SLEEPING for each in self._daemons.values())
            if sum(self._cpu_s().values()) - before < _RESTING_SHARE * _LOOK_S and not is_waiting:
                return

    def _cpu_s(self):
        """Raises if a daemon has been restarted."""
        return {name: sum(process.cpu_times()[:2]) for name, process in self._daemons.items()}

    def _resident_bytes(self):
        return {name: process.memory_info().rss for name, process in self._daemons.items()}


def start_for_hosts(pool, hosts, lease_s):
    """Start a pool whose members are these many played hosts. Returns what a Fleet needs of them."""
    pool.configure(f"NETWORK_INTERFACE = 127.0.0.1\nJOB_DEFAULT_LEASE_DURATION = {lease_s}", name="10-host")
    pool.start(f"{WITHOUT_STARTD}\n{SHARED_CONFIG}")
    pool.run("pymaster", "invite")
    pool.run("pymaster", "stop")
    folder = pool.folder / "hosts"
    folder.mkdir()
    contexts = enrol(pool.home, [f"node{number:04}.fleet.test" for number in range(hosts)], folder)
    pool.start()
    wait_until(lambda: pool.home.pid("shadow"), "the shadow")
    return contexts, folder


def play(pool, hosts, lease_s, hold_s=None):
    """Fill a pool that has not been started. With `hold_s`, go on until all its jobs have ended."""
    contexts, folder = start_for_hosts(pool, hosts, lease_s)

    async def stages():
        async with trio.open_nursery() as nursery:
            life = Play(pool, Fleet(contexts, folder, nursery))
            await life.connect()
            await life.refresh()
            await life.fill()
            if hold_s is not None:
                await life.list_slots()
                await life.hold(hold_s)
                await life.update()
                await life.finish()
            nursery.cancel_scope.cancel()
        return life

    return trio.run(stages)


def _play_alone(hosts, hold_s=None):
    # Looking for cycles among all the hosts' objects would stall every one of them at once.
    gc.disable()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Pool(folder)) as pool:
        try:
            return play(pool, hosts, _LEASE_S, hold_s)
        finally:
            gc.enable()


def fleet(options):
    _, most_files = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)
    psutil.Process().rlimit(psutil.RLIMIT_NOFILE, (most_files, most_files))
    fours = options.scaled(200 // PARTITIONABLE_EVERY)
    tenth = _play_alone(fours * PARTITIONABLE_EVERY)
    # Past the time at which the schedd would give up the last job's first lease.
    full = _play_alone(10 * tenth.hosts, hold_s=1.5 * _LEASE_S)
    yield from _verdicts(tenth, full)
    yield from _unit_costs(full)


def _verdicts(tenth, full):
    running = [full.costs[stage] for stage in ("fill", "list", "hold", "update")]
    size = sum(cost.grown_bytes[name] for cost in running for name in ("schedd", "shadow")) / full.jobs
    work = f"{full.jobs:,} jobs running on {full.hosts:,} played hosts with {full.hosts * CPUS:,} slots"
    work += f" (TLS; UPDATE_INTERVAL and STARTER_UPDATE_INTERVAL = {UPDATE_INTERVAL_S})"
    yield Row(work, f"{size / 1000:.1f} kB each in the schedd and shadow", "20 kB", size <= 20_000)
    terms, lost = sum(cost.wall_s for cost in running) / _LEASE_S, full.tally.troubles.total()
    result = f"{lost} lost in {terms:.1f} terms; {full.tally.counts['renewed']:,} renewals"
    yield Row(f"Their leases of {_LEASE_S} s", result, "none lost", not lost)
    small, large = tenth.costs["fill"], full.costs["fill"]
    for what, ours, theirs in (
        ("the daemons' CPU time", sum(large.cpu_s.values()), sum(small.cpu_s.values())),
        ("wall time", large.wall_s, small.wall_s),
    ):
        result = f"{ours / theirs:.1f} times a tenth's ({ours:.1f} s and {theirs:.1f} s)"
        yield Row(f"Filling that pool: {what}", result, "12", ours <= 12 * theirs)


def _unit_costs(full):
    central, submit = _DAEMONS[:2], _DAEMONS[2:]
    for work, stage, count, daemons in (
        ("A host's connecting, with its ads", "connect", full.hosts, _DAEMONS[:3]),
        ("A slot ad's refresh", "refresh", full.first_ads, central),
        ("A slot ad's listing", "list", full.full_ads, central[:1]),
        ("A job's submit, match, start and first update", "fill", full.jobs, _DAEMONS),
        ("A lease's renewal, with all else that a full pool does", "hold", full.renewals, submit[:1]),
        ("A running job's update, with its slot's ad", "update", full.jobs, _DAEMONS[:3]),
        ("A job's end", "finish", full.jobs, _DAEMONS),
    ):
        cost = full.costs[stage]
        parts = [f"{name} {cost.cpu_s[name] / count * 1e6:,.0f} μs" for name in daemons]
        if stage in ("connect", "fill"):
            sizes = (cost.grown_bytes[name] / count / 1000 for name in daemons)
            parts = [f"{part} and {size:.1f} kB" for part, size in zip(parts, sizes, strict=True)]
        yield Row(work, ", ".join(parts), "", None)
