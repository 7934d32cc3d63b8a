"""The pool's machines and its use, now and over the last month, as the collector sums them up."""

from pybatchd.common.protocol.messages.collector import AdPage
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_QUERY = [Route(Role.CLIENT, Role.COLLECTOR, Right.READ)]
_REPLY = [Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON)]

# Machines that need attention come first.
MACHINE_STATES = ("lost", "resting", "draining", "drained", "paused", "owner", "busy", "idle")


class Amount(Record):
    used: int = 0
    total: int = 0


class MachineSummary(Record):
    """All slots of one machine."""

    name: str
    state: str
    cpus: Amount
    memory: Amount
    gpus: Amount
    jobs: int
    load: float
    system: str
    desktop_problem: str
    # Why it rests or drains, and when a rest or a pause ends, or 0.
    reason: str
    until: float
    heard_at: float
    # The DrainingRequestId of its drain or pause.
    drain: str


class MachineSummaries(Message, routes=_REPLY):
    machines: list[MachineSummary]
    # How many fit the search, and how many there are.
    found: int
    total: int


class QueryMachines(Request[MachineSummaries], routes=_QUERY):
    # Each word must be part of the name, the state or the reason.
    search: str = ""
    limit: int = 200
    # If given, only the machine of exactly this name.
    name: str = ""


class QuerySlots(Request[AdPage], routes=_QUERY):
    """Asks for these attributes of all slots of one machine, without a search of all ads."""

    machine: str
    projection: list[str]


class PoolTotals(Message, routes=_REPLY):
    """What the hosts that are in contact have reported. A sum is None while no host has reported its part."""

    # The number of machines in each state.
    machines: dict[str, int] = new(dict)
    cpus: Amount | None = None
    memory: Amount | None = None
    gpus: Amount | None = None
    # The number of jobs that are idle, running, suspended and held.
    jobs: dict[str, int] | None = None
    # The names of all schedds, and of those among them that are out of contact.
    schedds: list[str] = new(list)
    lost_schedds: list[str] = new(list)


class QueryTotals(Request[PoolTotals], routes=_QUERY):
    pass


class UsePoint(Record):
    """The means of the samples of one step. None stands for what was not measured."""

    time: float
    used: float | None
    cpus: float | None
    idle: float | None
    held: float | None


class PoolUse(Message, routes=_REPLY):
    step_s: int
    points: list[UsePoint]


class QueryPoolUse(Request[PoolUse], routes=_QUERY):
    """Asks for the use of the last `span_s` seconds, in about 180 steps."""

    span_s: int
