"""The faults: a seeded plan, and what each does to a host."""

import contextlib
import time
from typing import NamedTuple

import psutil

_WEIGHTS = {"kill": 58, "pause": 24, "crash": 3, "cut": 9, "fill": 6, "hold": 12}
_NEED_ISOLATION = ("cut", "fill")
_SHORT_S = (0.2, 3.0)
# Of pauses and cuts, the share that outlasts a lease.
_LONG_SHARE = 0.05
_RESTART_PATIENCE_S = 300


def now():
    """The clock of /proc/uptime, which the jobs read."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Fault(NamedTuple):
    kind: str
    host: str
    daemon: str = ""
    seconds: float = 0.0
    start: float = 0.0
    end: float = 0.0

    def __str__(self):
        return f"{self.start:.2f} to {self.end:.2f}: {self.kind} {self.host} {self.daemon}".rstrip()


def plan(chance, hosts, options):
    """An endless series. Each kind of fault, and each kind of daemon, has its turn before any repeats."""
    kinds = [kind for kind in _WEIGHTS if options.isolated or kind not in _NEED_ISOLATION]
    daemons = sorted({daemon for host in hosts for daemon in host.daemons})
    first_kinds, next_daemons = chance.sample(kinds, len(kinds)), []
    while True:
        kind = first_kinds.pop() if first_kinds else chance.choices(kinds, [_WEIGHTS[k] for k in kinds])[0]
        daemon = ""
        if kind in ("kill", "pause"):
            next_daemons = next_daemons or chance.sample(daemons, len(daemons))
            daemon = next_daemons.pop()
        elif kind == "hold":
            daemon = "schedd"
        host = chance.choice([host for host in hosts if not daemon or daemon in host.daemons])
        is_long = kind in ("pause", "cut") and chance.random() < _LONG_SHARE
        yield Fault(kind, host.name, daemon, 1.25 * options.lease if is_long else chance.uniform(*_SHORT_S))


def inflict(fault, host, begun):
    """Lasts until the fault is over. Calls `begun` once it has struck, and not if it finds no target."""
    with contextlib.suppress(psutil.NoSuchProcess):
        _ACTIONS[fault.kind](fault, host, begun)


def _kill(fault, host, begun):
    victims = list(filter(None, map(host.daemon, [fault.daemon] if fault.daemon else host.daemons)))
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    if victims:
        begun()
        if fault.daemon in ("", "master"):
            time.sleep(fault.seconds)
            start_again(host)


def start_again(host):
    """Nothing restarts a master but its owner, who tries until the disk has room."""
    deadline = now() + _RESTART_PATIENCE_S
    while (result := host.run("pymaster", "start", status=None)).returncode:
        assert now() < deadline, f"{host.name} does not start: {result.stderr}"
        time.sleep(0.5)


def _pause(fault, host, begun):
    if victim := host.daemon(fault.daemon):
        victim.suspend()
        begun()
        time.sleep(fault.seconds)
        victim.resume()


def _hold(fault, host, begun):
    """The owner holds all jobs but those of DAGs, and releases them at once."""
    begun()
    host.run("pyhold", "-constraint", "ChaosName isnt undefined && DAGManJobId is undefined", status=None)
    host.run("pyrelease", "-all", status=None)


def _cut(fault, host, begun):
    with host.network.cut():
        begun()
        time.sleep(fault.seconds)


def _fill(fault, host, begun):
    with host.disk.full() as top_up:
        begun()
        deadline = now() + fault.seconds
        while now() < deadline:
            top_up()
            time.sleep(0.02)


_ACTIONS = {"kill": _kill, "crash": _kill, "pause": _pause, "cut": _cut, "fill": _fill, "hold": _hold}
