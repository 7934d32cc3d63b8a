"""The allocator's requests to the pool."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import islice

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, quote
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.guests import user_clause
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.common.protocol.messages.members import KeepGuests
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.jobs.explain_request import ask_why
from pybatchd.overflow.demand import Autocluster, grouped
from pybatchd.overflow.records import AllocationSpec
from pybatchd.rpc.connect import Connection, Target, connect, list_schedds

# The most jobs read from each queue. It fills any borrowing, without reading a million ads at each poll.
MAX_JOBS_READ = 10_000
# A worker's key is good for this long past its time limit, since Slurm may suspend a job.
_EXTRA_STAY_S = 3600
_TIMEOUT_S = 20.0


def keep_guests(home: Home, spec: AllocationSpec, guests: dict[str, str]) -> tuple[list[Address], list[str]]:
    """Tell the collector which workers to admit. Return its addresses, and the guests that have joined."""
    with connect(home, "registrar") as registrar:
        stay_s = spec.time_limit_s + _EXTRA_STAY_S
        kept = registrar.ask(KeepGuests(spec.party, guests, spec.users, stay_s))
    return [Address.parse(text) for text in kept.addresses], kept.joined


def read_slots(collector: Connection, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]:
    pages = collector.pages(QueryAds("Machine", constraint, list(projection)))
    return [slot for page in pages for slot in page.ads]


def read_jobs(schedd: Connection, selection: Selection, projection: list[str]) -> list[ClassAd]:
    pages = schedd.pages(QueryJobs(selection, projection=projection))
    return list(islice((job for page in pages for job in page.jobs), MAX_JOBS_READ))


def workers_slots(home: Home, spec: AllocationSpec) -> list[ClassAd]:
    with connect(home, "collector") as collector:
        return read_slots(collector, f"OverflowParty =?= {quote(spec.party)} && PartitionableSlot =?= true")


def waiting_jobs(spec: AllocationSpec, scope: str) -> str:
    """Return a constraint for the idle jobs of the borrowing's users. `scope` is MY or TARGET."""
    return (
        f"{scope}.JobStatus == {JobStatus.IDLE.value} && {scope}.JobUniverse == {Universe.VANILLA.value}"
        f" && {user_clause(spec.users, scope)}"
    )


def idle_groups(home: Home, spec: AllocationSpec, projection: list[str]) -> list[Autocluster]:
    """Return the autoclusters of those idle jobs, from every schedd that answers."""
    found: list[Autocluster] = []
    for name in list_schedds(home):
        with contextlib.suppress(UserError), connect(Target(home, name), "schedd", _TIMEOUT_S) as schedd:
            groups = grouped(read_jobs(schedd, Selection(constraint=waiting_jobs(spec, "MY")), projection))
            whys = ask_why(schedd, [group.last_job for group in groups], in_full=False)
            found += [group._replace(why=whys.get(group.last_job)) for group in groups]
    return found
